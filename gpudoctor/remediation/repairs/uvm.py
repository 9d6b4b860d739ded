"""--reset-uvm, and the device nodes."""

import shlex

from gpudoctor.diagnosis.analysis.xids import reload_cannot_cure
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.report import Report
from gpudoctor.remediation.holders import clear_holders
from gpudoctor.remediation.plan import (
    Command,
    FixOptions,
    HostState,
    MakeNodes,
    Plan,
    refuse_outside_the_host,
)
from gpudoctor.text.units import list_text


def plan_reload(report: Report, state: HostState, options: FixOptions, ended: set[int]) -> Plan:
    if not state.uvm_loaded:
        return plan_nodes(report, state)
    plan = Plan("reload", "Reload nvidia_uvm")
    plan.notes.append("No CUDA program can start meanwhile. The display is not affected.")
    refuse_outside_the_host(report, plan)
    _refuse_if_pointless(report, plan)
    holders = [holder for holder in state.holders if holder.pins_uvm]
    clear_holders(plan, holders, state, options, ended)
    if state.uvm_use_count is None:
        plan.refusals.append("This kernel cannot unload modules. Only a reboot will help.")
    elif state.uvm_dependants:
        plan.refusals.append(f"Another module uses it: {list_text(state.uvm_dependants)}.")
    elif state.uvm_use_count and not holders:
        hidden = not (state.saw_all_holders or report.evidence.host.root)
        hint = "that only root can see" if hidden else "that cannot be found"
        plan.refusals.append(f"It is held (use count {state.uvm_use_count}) by a process {hint}.")
    elif state.uvm_use_count and not state.saw_all_holders:
        plan.notes.append("Not every process could be looked into, so others may hold it too.")
    # Never `modprobe -r`: it also unloads nvidia where nothing else uses it, and MIG goes with it.
    plan.steps.append(Command("Unload nvidia_uvm", (state.tool("rmmod", plan), "nvidia_uvm")))
    plan.steps += [_load(report, state, plan), _make_nodes(state, plan)]
    return plan


def plan_nodes(report: Report, state: HostState) -> Plan:
    title = "Repair the UVM device nodes" if state.uvm_loaded else "Load nvidia_uvm"
    plan = Plan("nodes", title, notes=["This interrupts nothing."])
    refuse_outside_the_host(report, plan)
    if not state.uvm_loaded:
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
    if {"modprobe", "modinfo"} <= set(state.tools) and (why := _why_it_may_not_load(report, state)):
        plan.refusals.append(f"nvidia_uvm might not load: {why}. Reboot instead.")
    options = [
        f'{name}="{value}"' if " " in value else f"{name}={value}"
        for name, value in state.uvm_parameters.items()
    ]
    argv = (modprobe, "nvidia_uvm", *options)
    return Command(
        "Load nvidia_uvm" + (" with the parameters that it had" if options else ""),
        argv,
        must_follow=state.uvm_loaded,
        recovery="CUDA cannot work until it is loaded. `sudo dmesg | tail` says why it failed. "
        "Then load it and make its nodes with these, or else reboot:\n"
        f"sudo {shlex.join(argv)}\ngpudoctor fix",
    )


def _why_it_may_not_load(report: Report, state: HostState) -> str | None:
    host, file = report.evidence.host, state.uvm_file
    if state.modules_disabled:
        return "kernel.modules_disabled is set"
    if isinstance(file, str):
        return file
    core = host.module("nvidia")
    if core and core.version and file.version and file.version != core.version:
        return f"{file.path} is version {file.version}, but the loaded driver is {core.version}"
    # Red Hat's weak updates are built for another kernel with the same ABI.
    if file.kernel != host.kernel and "/weak-updates/" not in file.path:
        return f"{file.path} was built for kernel {file.kernel}, not {host.kernel}"
    if state.signatures_enforced and not file.signed:
        return f"{file.path} is unsigned, and this kernel loads only signed modules"
    return None


def _make_nodes(state: HostState, plan: Plan) -> MakeNodes:
    tools = (state.tool(name, plan) for name in ("rm", "mknod", "chown"))
    return MakeNodes("Remake the device nodes that are missing or stale", state.nodes, *tools)
