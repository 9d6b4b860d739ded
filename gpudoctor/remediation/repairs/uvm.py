"""--reset-uvm, and the device nodes."""

import shlex

from gpudoctor.diagnosis.analysis.xids import reload_cannot_cure
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation import modules
from gpudoctor.remediation.holders import clear_holders
from gpudoctor.remediation.plan import Command, MakeNodes, Plan, refuse_outside_the_host
from gpudoctor.remediation.programs import find_program
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.system.procfs import read_text
from gpudoctor.text.units import list_text


class ResetUvm(Repair):
    name, order, reloads_uvm = "reset-uvm", 30, True
    help = "Reload the nvidia_uvm module."

    def cures(self, cause: Finding) -> bool:
        return cause.action == "reload-uvm"

    def plan(self, planning: Planning) -> list[Plan]:
        return [_plan_reload(planning) if modules.uvm_state() else _plan_nodes(planning.state)]

    def if_still_faulty(self, causes: list[Finding]) -> str | None:
        stays = any(cause.id == "uvm-bad-state" for cause in causes)
        return "The reload did not cure it: reboot." if stays else None

    def state_after_failure(self) -> str:
        return _module_state()


class RepairNodes(Repair):
    name, order = "uvm-nodes", 40

    def cures(self, cause: Finding) -> bool:
        return cause.id == "uvm-node-broken"

    def plan(self, planning: Planning) -> list[Plan]:
        covered = any(plan.kind in (ResetUvm.name, self.name) for plan in planning.earlier)
        return [] if covered else [_plan_nodes(planning.state)]

    def state_after_failure(self) -> str:
        return _module_state()


def _module_state() -> str:
    state = {None: "NOT loaded", "Live": "loaded"}.get(
        modules.uvm_state(), "stuck half way; reboot"
    )
    return f"nvidia_uvm is now {state}."


def _plan_reload(planning: Planning) -> Plan:
    state, report, use_count = planning.state, planning.state.report, modules.uvm_use_count()
    plan = Plan(ResetUvm.name, "Reload nvidia_uvm")
    plan.notes.append("No CUDA program can start meanwhile. The display is not affected.")
    refuse_outside_the_host(report, plan)
    _refuse_if_pointless(report, plan)
    known = state.everyones_holders if use_count else state.holders
    holders = [holder for holder in known if holder.pins_uvm]
    clear_holders(plan, holders, planning)
    if use_count is None:
        plan.refusals.append("This kernel cannot unload modules. Only a reboot will help.")
    elif dependants := modules.list_folder(f"{modules.UVM_FOLDER}/holders"):
        plan.refusals.append(f"Another module uses it: {list_text(dependants)}.")
    elif use_count and not holders:
        hidden = not (state.saw_all_holders or report.evidence.host.root)
        hint = "that only root can see" if hidden else "that cannot be found"
        plan.refusals.append(f"It is held (use count {use_count}) by a process {hint}.")
    elif use_count and not state.saw_all_holders:
        plan.notes.append("Not every process could be looked into, so others may hold it too.")
    # Never `modprobe -r`: it also unloads nvidia where nothing else uses it, and MIG goes with it.
    plan.steps.append(Command("Unload nvidia_uvm", (state.tool("rmmod", plan), "nvidia_uvm")))
    plan.steps += [_load(report, state, plan), _make_nodes(state, plan)]
    return plan


def _plan_nodes(state: HostState) -> Plan:
    report, loaded = state.report, modules.uvm_state() is not None
    title = "Repair the UVM device nodes" if loaded else "Load nvidia_uvm"
    plan = Plan(RepairNodes.name, title, notes=["This interrupts nothing."])
    refuse_outside_the_host(report, plan)
    if not loaded:
        _refuse_if_pointless(report, plan)
        plan.steps.append(_load(report, state, plan))
    plan.steps.append(_make_nodes(state, plan))
    return plan


def _refuse_if_pointless(report: Report, plan: Plan) -> None:
    errors = {finding.id for finding in report.findings if finding.is_error}
    if "driver-library-mismatch" in errors:
        plan.refusals.append("The driver's libraries and its module differ in version. Reboot.")
    if errors & {"gpu-fell-off-bus", "ecc-uncorrectable"} or reload_cannot_cure(
        Context(report.evidence)
    ):
        plan.refusals.append(
            "A GPU is lost, or has an ECC or firmware fault, which a reload does not cure. "
            "It takes a GPU reset or a reboot."
        )


def _load(report: Report, state: HostState, plan: Plan) -> Command:
    modprobe = state.tool("modprobe", plan)
    state.tool("modinfo", plan)
    has_kmod = find_program("modprobe") and find_program("modinfo")
    if has_kmod and (why := _why_it_may_not_load(report)):
        plan.refusals.append(f"nvidia_uvm might not load: {why}. Reboot instead.")
    options = [
        f'{name}="{value}"' if " " in value else f"{name}={value}"
        for name, value in modules.load_time_parameters().items()
    ]
    argv = (modprobe, "nvidia_uvm", *options)
    return Command(
        "Load nvidia_uvm" + (" with the parameters that it had" if options else ""),
        argv,
        must_follow=plan.kind == ResetUvm.name,
        recovery="CUDA cannot work until it is loaded. `sudo dmesg | tail` says why it failed. "
        "Then load it and make its nodes with these, or else reboot:",
        recovery_commands=(f"sudo {shlex.join(argv)}", "gpudoctor fix"),
    )


def _why_it_may_not_load(report: Report) -> str | None:
    host, file = report.evidence.host, modules.find_module("nvidia_uvm")
    if (read_text("/proc/sys/kernel/modules_disabled") or "").strip() == "1":
        return "kernel.modules_disabled is set"
    if isinstance(file, str):
        return file
    core = host.module("nvidia")
    if core and core.version and file.version and file.version != core.version:
        return f"{file.path} is version {file.version}, but the loaded driver is {core.version}"
    # Red Hat's weak updates are built for another kernel with the same ABI.
    if file.kernel != host.kernel and "/weak-updates/" not in file.path:
        return f"{file.path} was built for kernel {file.kernel}, not {host.kernel}"
    if modules.signatures_enforced() and not file.signed:
        return f"{file.path} is unsigned, and this kernel loads only signed modules"
    return None


def _make_nodes(state: HostState, plan: Plan) -> MakeNodes:
    tools = (state.tool(name, plan) for name in ("rm", "mknod", "chown"))
    return MakeNodes(
        "Remake the device nodes that are missing or stale", modules.node_specs(), *tools
    )
