"""Rules about a GPU that another job is using."""

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.jobs.watch import neighbours
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.occupancy.allocations import PREALLOCATION, blamed, working
from gpudoctor.diagnosis.occupancy.ghost_memory import is_pasted_ghost
from gpudoctor.diagnosis.occupancy.promises import room_on
from gpudoctor.diagnosis.occupancy.usage import CONTEXT_SIZE, Usage
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import GIB, list_text, size_text


def shortfall_of(context: Context, target: Target, usage: Usage) -> str | None:
    room, wanted = room_on(target, usage, target.device.leases), context.request.min_free
    if room is None or wanted is None or room.free >= wanted:
        return None
    return f"{room}, but --min-free is {size_text(wanted)}"


def _users(target: Target, usage: Usage) -> str:
    users = [
        (f"{size_text(job.memory)} by " if job.memory else "")
        + (f"the caller itself, {job.label}" if job.is_caller else job.label)
        for job in sorted(usage.jobs, key=lambda job: -(job.memory or 0))
    ]
    if usage.in_use and not users:
        users = [f"{size_text(usage.unexplained)} by a process that cannot be seen from here"]
    if target.gpu.use_is_pasted:  # its reader will look for every row of the process box
        drawing = (one for one in got(target.device.clients) or [] if one.kind == "graphics")
        users += [f"graphics by {client.label}" for client in drawing]
    users += [f"leased to {holder.label}" for holder in target.device.leases]
    return f"{target.label}: {list_text(users, most=4)}."


def _occupied_claim(context: Context, target: Target, usage: Usage, summary: str) -> Claim:
    claim = Claim(summary, [ref(target)], action="none", seen=[_users(target, usage)])
    if context.request.require_idle:
        claim.seen.append("--require-idle was given.")
    if shortfall := shortfall_of(context, target, usage):
        claim.seen.append(f"{target.label}: {shortfall}.")
    if len(claim.seen) > 1:
        _stops_a_job(claim)
    return claim


def _stops_a_job(claim: Claim) -> None:
    claim.severity, claim.action = "error", "end-processes"
    claim.advice = "Wait for that job, have its owner end it, or use another GPU."


def _is_in_the_table(context: Context, usage: Usage, claim: Claim) -> bool:
    listed = {one.pid for job in context.evidence.jobs for one in job.members}
    is_listed = bool(usage.jobs) and all(client.pid in listed for client in usage.jobs)
    is_listed |= not usage.in_use  # it is only leased
    return context.request.jobs and is_listed and usage.unexplained < GIB and not claim.severity


def _because_of(context: Context) -> str:
    named = [f"PID {use.pid} ({use.name or '?'})" for use in neighbours(context)]
    return f"The job ran out of memory because {list_text(named, most=3) or 'others'}"


def _crowded_out(context: Context) -> Claims:
    """An out-of-memory error has no figures here, but the samples show who held the memory."""
    watch, text = context.evidence.watch, context.evidence.text
    if not (watch and text) or any(one.total for one in text.allocations):
        return
    errors = [
        message
        for message in context.messages
        if CATALOG[message.kind].cuda == 2 or message.kind in ("too-large", "library-cannot-start")
    ]
    held = sum(use.peak_bytes for use in neighbours(context))
    own = max((use.peak_bytes for use in watch.figures.processes if use.in_job), default=0)
    least = min((use.total_bytes or 0 for use in watch.figures.gpus), default=0)
    if errors and held > max(own, least / 2):
        yield Claim(
            f"{_because_of(context)} had {size_text(held)} of the GPU.",
            seen=[cite(errors[0])],
            advice="Use a free GPU, or see whose they are:",
            commands=["gpudoctor jobs"],
            severity="error",
            confidence="likely",
        )


_GPU_OCCUPIED_REMEDIES = {
    "taken-at-start": Remedy(
        "Lower --gpu-memory-utilization, or see what has the memory:", command="gpudoctor check"
    )
}


@Rule(
    "gpu-occupied",
    "info",
    reads=("device.memory", "device.clients"),
    cleared_by=("memory",),
    follows=("ghost-memory",),
    remedies=_GPU_OCCUPIED_REMEDIES,
    action="end-processes",
    consults=("gpu.utilisation", "gpu.display"),
)
def gpu_occupied(context: Context) -> Claims:
    """A job is using the GPU.

    What was seen: A live compute process, memory that one in another PID namespace must hold, or
    another job's lease.
    Why it matters: The GPU gets at most a tiny test. With no room for a context, even a small
    tensor fails with "out of memory". It is an error under `--require-idle` or `--min-free`, in
    `run` when there is no room, and in a log where it made the job run out of memory.
    What to do: Wait, or use another GPU. `--include-busy` runs a larger test beside the job.
    When this is wrong: From inside a container, a ghost on the host looks like a live job.
    Sources: Measured on driver 580.
    """
    for target, usage in context.usages.items():
        if usage.occupied and not is_pasted_ghost(context, target, usage):
            memory, summary = got(target.device.memory), "A job is using the GPU."
            if not usage.in_use:
                summary = "The GPU is leased to a job that has no process on it at present."
            full = memory is not None and memory.free < CONTEXT_SIZE
            if full:
                summary = "A job has filled the GPU: there is no room for another CUDA context."
            claim = _occupied_claim(context, target, usage, summary)
            if memory and full:
                claim.seen.append(f"{target.label} has {size_text(memory.free)} free.")
                if context.request.needs_room:
                    _stops_a_job(claim)
            if showing(context, "gpu-occupied") and memory and memory.nearly_full:
                claim.summary = "Another job has filled the GPU."
                _stops_a_job(claim)
            if not _is_in_the_table(context, usage, claim):
                yield claim
    yield from _crowded_out(context)
    for allocation, others in blamed(context, "gpu-occupied"):
        advice = "Use a free GPU, or see whose they are, and whether they are ghosts:"
        is_jax_sized = others >= 0.74 * allocation.total  # it takes three quarters
        if is_jax_sized or context.shows("uses-jax", "uses-tensorflow"):
            advice = f"{PREALLOCATION} {advice}"
        yield Claim(
            f"{_because_of(context)} had about {size_text(others)} of "
            f"the GPU's {size_text(allocation.total)}.",
            seen=working(allocation),
            advice=advice,
            commands=["gpudoctor jobs" if neighbours(context) else "gpudoctor check"],
            severity="error",
            confidence="confirmed" if allocation.own or allocation.processes else "likely",
        )


@Rule(
    "exclusive-mode-busy",
    "info",
    reads=("gpu.compute_mode",),
    caused_by=("gpu-occupied",),
    action="end-processes",
    consults=("device.memory",),
)
def exclusive_mode_busy(context: Context) -> Claims:
    """The GPU admits one process at a time, and has one.

    What was seen: The exclusive-process compute mode, and a job on the GPU.
    Why it matters: A second process gets "device busy or unavailable", however much memory is
    free. It is an error under `--require-idle` or `--min-free`, and in `run`.
    What to do: Wait, or use another GPU.
    When this is wrong: Under MPS the one process is the server, which admits more clients.
    Sources: nvml.h.
    """
    for target, usage in context.usages.items():
        if usage.in_use and got(target.gpu.compute_mode) == COMPUTE_EXCLUSIVE and not usage.mps:
            summary = "The GPU is in exclusive mode and taken, so a second process cannot use it."
            claim = _occupied_claim(context, target, usage, summary)
            wanted = context.request.min_free or context.request.needs_room
            if wanted or showing(context, "exclusive-mode-busy"):  # none of its memory can be had
                _stops_a_job(claim)
            yield claim
