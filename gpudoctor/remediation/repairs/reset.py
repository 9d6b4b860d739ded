"""--reset-gpu"""

from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.holders import FABRIC_MANAGER, clear_holders, runs_the_fabric
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import list_text

_AMPERE = 8


class ResetGpu(Repair):
    name, order, takes_gpus = "reset-gpu", 20, True
    help = "Reset this idle GPU: nvidia-smi's number, or a UUID."

    def cures(self, cause: Finding) -> bool:
        return cause.action == "reset-gpu"

    def plan(self, planning: Planning) -> list[Plan]:
        return [_plan(index, planning) for index in planning.gpus]


def _plan(index: int, planning: Planning) -> Plan:
    state, report = planning.state, planning.state.report
    plan = Plan(ResetGpu.name, f"Reset GPU {index}", index)
    refuse_outside_the_host(report, plan)
    gpu = next((gpu for gpu in report.evidence.gpus if gpu.index == index), None)
    if gpu is None or gpu.lost:
        plan.refusals.append("The driver cannot reach it. Only a reboot will help.")
    else:
        plan.refusals += [*_reasons_not_idle(report, gpu), *_link_reasons(report, gpu, state)]
        node = f"/dev/nvidia{gpu.minor}"
        jobs = {c.pid for t in gpu.targets for c in usage_of(report.evidence, t).jobs}
        holders = [one for one in state.everyones_holders if node in one.opened + one.mapped]
        # Fabric Manager must keep running: it brings the GPU back into the fabric.
        holders = [one for one in holders if one.pid not in jobs and not runs_the_fabric(one)]
        clear_holders(plan, holders, planning)
        plan.notes.append("It is away for up to a minute. The other GPUs are not reset.")
        if gpu.mig:
            plan.notes.append("Its MIG instances may have to be created again afterwards.")
    # Without -i, nvidia-smi resets every GPU.
    name = (gpu and gpu.uuid) or str(index)
    argv = (state.tool("nvidia-smi", plan), "--gpu-reset", "-i", name)
    plan.steps.append(Command(plan.title, argv, recovery="If it fails again, reboot."))
    return plan


def _reasons_not_idle(report: Report, gpu: Gpu) -> list[str]:
    reasons = []
    if got(gpu.mig_count) not in (None, len(gpu.mig)):
        reasons.append("Some of its MIG instances are hidden from here, and may be in use.")
    for target in gpu.targets:
        usage = usage_of(report.evidence, target)
        if got(target.device.clients) is None:
            reasons.append(f"{target.label} is not known to be idle: it has no process list.")
        elif usage.occupied or usage.testers:
            users = list_text(client.label for client in (*usage.jobs, *usage.testers))
            users = users or list_text(holder.label for holder in target.device.leases)
            reasons.append(
                f"{target.label} is in use by {users or 'a job that is hidden from here'}."
            )
        elif usage.desktop:
            reasons.append(f"{target.label} drives a display. Reboot instead.")
    return reasons


def _link_reasons(report: Report, gpu: Gpu, state: HostState) -> list[str]:
    links, generation = got(gpu.nvlinks), (got(gpu.capability) or [0])[0]
    if links and links.up and generation < _AMPERE:
        return ["Before Ampere, GPUs joined by NVLink can only be reset together. Reboot instead."]
    if (
        generation == _AMPERE
        and report.evidence.host.nvswitch
        and not state.unit(FABRIC_MANAGER).active
    ):
        return [f"On this board, resetting one GPU needs {FABRIC_MANAGER} running."]
    return []
