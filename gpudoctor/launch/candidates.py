"""What a report says about each device's fitness for a new job."""

from typing import NamedTuple

from gpudoctor.diagnosis.context import ref
from gpudoctor.diagnosis.engine.verdict import findings_against
from gpudoctor.diagnosis.occupancy.promises import Room, room_on
from gpudoctor.diagnosis.occupancy.usage import CONTEXT_SIZE, Usage, usage_of
from gpudoctor.launch.chooser import Candidate
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, LeaseHolder, Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report, Verdict
from gpudoctor.settings.pick import Wanted
from gpudoctor.text.units import list_text, size_text

# What may end with someone's job, and how a waiter names it.
WAITING_HELPS = {
    "gpu-occupied": "in use",
    "exclusive-mode-busy": "in use",
    "ghost-memory": "a dead job's memory is still held",
}
_UNREAD = "could not be checked"


class Refusal(NamedTuple):
    why: str
    brief: str  # a few words that stay the same from look to look
    certain: bool = True
    lasting: bool = False  # no job's end will change it


def refusal_for(finding: Finding) -> Refusal:
    brief = WAITING_HELPS.get(finding.id)
    return Refusal(f"{finding.id}: {finding.summary}", brief or "faulty", lasting=brief is None)


def gap_of(report: Report) -> Refusal:
    gap = next((gap for gap in report.not_checked if gap.essential), None)
    return Refusal(f"could not tell: {gap}" if gap else "could not tell", _UNREAD, False)


def fault_of(report: Report, target: Target) -> Refusal | None:
    """What would make a check of this device alone exit with other than 0."""
    request, verdict = report.evidence.request, _verdict(report, target)
    for finding in findings_against(ref(target), report.findings):
        if finding.fails(request):
            return refusal_for(finding)
    unanswered = verdict == "unknown" and not request.lenient
    return gap_of(report) if unanswered or target.device.uuid is None else None


def fault_of_the_node(report: Report) -> Refusal | None:
    """What would stop plain `run` whichever GPUs it was given."""
    request = report.evidence.request
    nodes = (one for one in report.causes if not one.gpus and one.fails(request))
    return next(map(refusal_for, nodes), None)


def doubt_about_use(report: Report, target: Target, wanted: Wanted) -> Refusal | None:
    if usage_of(report.evidence, target).known or wanted.allow_shared or wanted.check.lenient:
        return None
    if target.gpu.shares_system_memory and got(target.device.memory) is not None:
        return None  # a Jetson lists no process, and its one GPU is always shared
    why = "could not tell: neither its processes nor its memory show if it is free"
    return Refusal(why, _UNREAD, certain=False)


def candidate(
    report: Report, target: Target, wanted: Wanted, sharers: list[LeaseHolder]
) -> Candidate:
    """`sharers` hold leases that let this job in. They may be newer than the report."""
    gpu, memory = target.gpu, got(target.device.memory)
    usage = usage_of(report.evidence, target)
    room = room_on(target, usage, sharers)
    distances = {
        other.uuid: distance
        for other in report.evidence.gpus
        for distance in (gpu.distances.get(str(other.index)), other.distances.get(str(gpu.index)))
        if other.uuid and distance is not None
    }
    busy = usage.in_use or usage.ghostly or bool(sharers) or not usage.known
    return Candidate(
        index=gpu.index,
        uuid=target.device.uuid or "",
        name=target.device.name or "",
        is_mig=target.instance is not None,
        free_bytes=room.free if room else None,
        total_bytes=memory.total if memory else None,
        utilisation=got(gpu.utilisation),
        busy=busy,
        degraded=_verdict(report, target) == "degraded",
        unsuitable=_unsuitable(target, usage, room, wanted),
        distances=distances,
    )


def could_ever_serve(target: Target, wanted: Wanted) -> bool:
    memory = got(target.device.memory)
    large_enough = memory is None or memory.total - (memory.reserved or 0) >= (wanted.min_free or 0)
    return large_enough and not _is_unwanted_mig(target, wanted)


def _is_unwanted_mig(target: Target, wanted: Wanted) -> bool:
    return target.instance is not None and wanted.count > 1 and not wanted.mig


def _unsuitable(target: Target, usage: Usage, room: Room | None, wanted: Wanted) -> str | None:
    if _is_unwanted_mig(target, wanted):
        return "a MIG instance; several are picked only under --mig"
    if usage.in_use or usage.ghostly:
        users = list_text((client.label for client in usage.jobs + usage.dead), most=3)
        taken = f"in use by {users or 'a process that cannot be seen from here'}"
        if not wanted.allow_shared:
            return taken
        if got(target.gpu.compute_mode) == COMPUTE_EXCLUSIVE:
            return f"in exclusive mode, and {taken}"
        if room and room.free < 2 * CONTEXT_SIZE:
            return f"only {room}, too little to share; {taken}"
    if wanted.min_free and (room is None or room.free < wanted.min_free):
        has = room or "its free memory is unknown"
        return f"{has}, but --min-free is {size_text(wanted.min_free)}"
    if room and room.promised and room.free < 2 * CONTEXT_SIZE and not wanted.min_free:
        return f"only {room}, too little to share"
    return None


def _verdict(report: Report, target: Target) -> Verdict:
    entry = report.gpus[report.evidence.gpus.index(target.gpu)]
    parts = (part for part in entry.mig if part.uuid == target.device.uuid)
    return next((part.verdict for part in parts), entry.verdict)
