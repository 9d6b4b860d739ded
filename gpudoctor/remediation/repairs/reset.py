"""--reset-gpu"""

from gpudoctor.criteria.occupancy import usage_of
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation.holders import FABRIC_MANAGER, clear_holders, runs_the_fabric
from gpudoctor.remediation.plan import (
    Command,
    FixOptions,
    HostState,
    Plan,
    refuse_outside_the_host,
)
from gpudoctor.text.units import list_text

_AMPERE = 8


def plan_reset(
    report: Report, index: int, state: HostState, options: FixOptions, ended: set[int]
) -> Plan:
    plan = Plan("reset", f"Reset GPU {index}", index)
    refuse_outside_the_host(report, plan)
    gpu = next((gpu for gpu in report.evidence.gpus if gpu.index == index), None)
    if gpu is None or gpu.lost:
        plan.refusals.append("The driver cannot reach it. Only a reboot will help.")
    else:
        plan.refusals += [*_reasons_not_idle(report, gpu), *_link_reasons(report, gpu, state)]
        node = f"/dev/nvidia{gpu.minor}"
        jobs = {c.pid for t in gpu.targets for c in usage_of(report.evidence, t).jobs}
        holders = [h for h in state.holders if node in h.opened + h.mapped and h.pid not in jobs]
        # Fabric Manager must keep running: it brings the GPU back into the fabric.
        holders = [holder for holder in holders if not runs_the_fabric(holder)]
        clear_holders(plan, holders, state, options, ended)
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
    manager = state.units.get(FABRIC_MANAGER)
    if generation == _AMPERE and report.evidence.host.nvswitch and not (manager and manager.active):
        return [f"On this board, resetting one GPU needs {FABRIC_MANAGER} running."]
    return []
