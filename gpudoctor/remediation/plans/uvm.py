"""--reset-uvm, and the device nodes."""

import shlex

from gpudoctor.diagnosis.case import Case
from gpudoctor.diagnosis.xids import reload_cannot_cure
from gpudoctor.model.report import Report
from gpudoctor.model.units import list_text
from gpudoctor.remediation.plans.holders import clear_holders
from gpudoctor.remediation.plans.model import (
    Command,
    MakeNodes,
    Repair,
    Survey,
    Wishes,
    refuse_outside_the_host,
)


def plan_reload(report: Report, survey: Survey, wishes: Wishes, ended: set[int]) -> Repair:
    if not survey.uvm_loaded:
        return plan_nodes(report, survey)
    repair = Repair("reload", "Reload nvidia_uvm")
    repair.notes.append("No CUDA program can start meanwhile. The display is not affected.")
    refuse_outside_the_host(report, repair)
    _refuse_if_pointless(report, repair)
    holders = [holder for holder in survey.holders if holder.pins_uvm]
    clear_holders(repair, holders, survey, wishes, ended)
    if survey.uvm_use_count is None:
        repair.refusals.append("This kernel cannot unload modules. Only a reboot will help.")
    elif survey.uvm_dependants:
        repair.refusals.append(f"Another module uses it: {list_text(survey.uvm_dependants)}.")
    elif survey.uvm_use_count and not holders:
        hidden = not (survey.saw_all_holders or report.evidence.host.root)
        hint = "that only root can see" if hidden else "that cannot be found"
        repair.refusals.append(
            f"It is held (use count {survey.uvm_use_count}) by a process {hint}."
        )
    elif survey.uvm_use_count and not survey.saw_all_holders:
        repair.notes.append("Not every process could be looked into, so others may hold it too.")
    # Never `modprobe -r`: it also unloads nvidia where nothing else uses it, and MIG goes with it.
    repair.steps.append(Command("Unload nvidia_uvm", (survey.tool("rmmod", repair), "nvidia_uvm")))
    repair.steps += [_load(report, survey, repair), _make_nodes(survey, repair)]
    return repair


def plan_nodes(report: Report, survey: Survey) -> Repair:
    title = "Repair the UVM device nodes" if survey.uvm_loaded else "Load nvidia_uvm"
    repair = Repair("nodes", title, notes=["This interrupts nothing."])
    refuse_outside_the_host(report, repair)
    if not survey.uvm_loaded:
        _refuse_if_pointless(report, repair)
        repair.steps.append(_load(report, survey, repair))
    repair.steps.append(_make_nodes(survey, repair))
    return repair


def _refuse_if_pointless(report: Report, repair: Repair) -> None:
    errors = {finding.id for finding in report.findings if finding.is_error}
    if "driver-library-mismatch" in errors:
        repair.refusals.append("The driver's libraries and its module differ in version. Reboot.")
    if errors & {"gpu-fell-off-bus", "ecc-uncorrectable"} or reload_cannot_cure(
        Case(report.evidence)
    ):
        repair.refusals.append(
            "A GPU is lost, or has an ECC or firmware fault, which a reload does not cure. "
            "It takes a GPU reset or a reboot."
        )


def _load(report: Report, survey: Survey, repair: Repair) -> Command:
    modprobe = survey.tool("modprobe", repair)
    survey.tool("modinfo", repair)
    if {"modprobe", "modinfo"} <= set(survey.tools) and (
        why := _why_it_may_not_load(report, survey)
    ):
        repair.refusals.append(f"nvidia_uvm might not load: {why}. Reboot instead.")
    options = [
        f'{name}="{value}"' if " " in value else f"{name}={value}"
        for name, value in survey.uvm_parameters.items()
    ]
    argv = (modprobe, "nvidia_uvm", *options)
    return Command(
        "Load nvidia_uvm" + (" with the parameters that it had" if options else ""),
        argv,
        must_follow=survey.uvm_loaded,
        recovery="CUDA cannot work until it is loaded. `sudo dmesg | tail` says why it failed. "
        "Then load it and make its nodes with these, or else reboot:\n"
        f"sudo {shlex.join(argv)}\ngpudoctor fix",
    )


def _why_it_may_not_load(report: Report, survey: Survey) -> str | None:
    host, file = report.evidence.host, survey.uvm_file
    if survey.modules_disabled:
        return "kernel.modules_disabled is set"
    if isinstance(file, str):
        return file
    core = host.module("nvidia")
    if core and core.version and file.version and file.version != core.version:
        return f"{file.path} is version {file.version}, but the loaded driver is {core.version}"
    # Red Hat's weak updates are built for another kernel with the same ABI.
    if file.kernel != host.kernel and "/weak-updates/" not in file.path:
        return f"{file.path} was built for kernel {file.kernel}, not {host.kernel}"
    if survey.signatures_enforced and not file.signed:
        return f"{file.path} is unsigned, and this kernel loads only signed modules"
    return None


def _make_nodes(survey: Survey, repair: Repair) -> MakeNodes:
    tools = (survey.tool(name, repair) for name in ("rm", "mknod", "chown"))
    return MakeNodes("Remake the device nodes that are missing or stale", survey.nodes, *tools)
