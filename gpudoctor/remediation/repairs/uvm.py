"""--reset-uvm, and the device nodes."""

import shlex

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.xid_claims import reload_cannot_cure
from gpudoctor.model.host import Host
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation import installed, modules, nodes
from gpudoctor.remediation.holders import clear_holders
from gpudoctor.remediation.plan import Command, MakeNodes, Plan, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import list_text

_UVM = "nvidia_uvm"


class ResetUvm(Repair):
    name, order, reloads_uvm = "reset-uvm", 30, True
    help = "Reload the nvidia_uvm module."

    def cures(self, cause: Finding) -> bool:
        return cause.action == "reload-uvm"

    def plan(self, planning: Planning) -> list[Plan]:
        if _is_covered(planning):
            return []
        return [_plan_reload(planning) if modules.state(_UVM) else _plan_nodes(planning.state)]

    def if_still_faulty(self, causes: list[Finding]) -> str | None:
        stays = any(cause.id == "uvm-bad-state" for cause in causes)
        return "The reload did not cure it: try --reload-driver, or reboot." if stays else None

    def state_after_failure(self, plan: Plan) -> str:
        return modules.describe(_UVM)


class RepairNodes(Repair):
    name, order = "uvm-nodes", 40

    def cures(self, cause: Finding) -> bool:
        return cause.id == "uvm-node-broken"

    def plan(self, planning: Planning) -> list[Plan]:
        return [] if _is_covered(planning) else [_plan_nodes(planning.state)]

    def state_after_failure(self, plan: Plan) -> str:
        return modules.describe(_UVM)


def _is_covered(planning: Planning) -> bool:
    return any(isinstance(step, MakeNodes) for step in planning.earlier_steps)


def _plan_reload(planning: Planning) -> Plan:
    state, report, use_count = planning.state, planning.state.report, modules.use_count(_UVM)
    plan = Plan(ResetUvm.name, "Reload nvidia_uvm")
    plan.notes.append("No CUDA program can start meanwhile. The display is not affected.")
    refuse_outside_the_host(report, plan)
    _refuse_if_pointless(report, plan)
    known = state.everyones_holders if use_count else state.holders
    holders = [holder for holder in known if holder.pins_uvm]
    clear_holders(plan, holders, planning)
    if use_count is None:
        plan.refusals.append("This kernel cannot unload modules. Only a reboot will help.")
    elif dependants := modules.dependants(_UVM):
        plan.refusals.append(f"Another module uses it: {list_text(dependants)}.")
    elif use_count and not holders:
        plan.refusals.append(f"It is held (use count {use_count}) by a process {state.why_unseen}.")
    elif use_count and not state.saw_all_holders:
        plan.notes.append("Not every process could be looked into, so others may hold it too.")
    # Never `modprobe -r`: it also unloads nvidia where nothing else uses it, and MIG goes with it.
    plan.steps.append(Command("Unload nvidia_uvm", (state.tool("rmmod", plan), "nvidia_uvm")))
    plan.steps += [_load(report, state, plan), _make_nodes(state, plan)]
    plan.afterwards += _against_the_next_time(report.evidence.host)
    return plan


def _against_the_next_time(host: Host) -> list[str]:
    setup, lines = got(host.sleep_setup), []
    if host.has_slept and setup and not setup.safe_after_reboot and not setup.safe:
        lines.append("If jobs must live through sleep: gpudoctor fix --survive-sleep")
    if host.has_slept and not installed.healer_is_enabled():
        lines.append("If a reload after each sleep is enough: gpudoctor fix --heal-on-resume")
    return lines


def _plan_nodes(state: HostState) -> Plan:
    report, loaded = state.report, modules.state(_UVM) is not None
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
        plan.refusals.append(
            "The driver's libraries and its module differ in version. "
            "Use --reload-driver, or reboot."
        )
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
    file, core = modules.find_module(_UVM), report.evidence.host.module("nvidia")
    why = modules.why_it_may_not_load(file, core.version if core else None, "the loaded driver is")
    if why and not plan.missing:
        plan.refusals.append(f"nvidia_uvm might not load: {why}. Reboot instead.")
    options = modules.load_options(_UVM, file, modprobe)
    argv = (modprobe, "nvidia_uvm", *options)
    return Command(
        "Load nvidia_uvm" + (" with the parameters that it had" if options else ""),
        argv,
        must_follow=plan.kind == ResetUvm.name,
        recovery="CUDA cannot work until it is loaded. `sudo dmesg | tail` says why it failed. "
        "Then load it and make its nodes with these, or else reboot:",
        recovery_commands=(f"sudo {shlex.join(argv)}", "gpudoctor fix"),
    )


def _make_nodes(state: HostState, plan: Plan) -> MakeNodes:
    tools = (state.tool(name, plan) for name in ("rm", "mknod", "chown"))
    return MakeNodes("Remake the device nodes that are missing or stale", nodes.uvm_specs(), *tools)
