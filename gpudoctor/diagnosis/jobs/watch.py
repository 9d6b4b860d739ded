"""What a watched run comes to, beside its findings."""

from dataclasses import replace
from typing import cast

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.subject import Gap, Gaps
from gpudoctor.model.report import Finding
from gpudoctor.model.watch import Blame, Growth, ProcessUse, Watched, WatchEvidence
from gpudoctor.text.units import GIB, MIB, duration_text, size_text


def room_left(figures: Watched) -> dict[int, int]:
    """The free bytes at the peak, on each GPU that the job used."""
    used = {use.uuid for use in figures.processes if use.in_job}
    room = {}
    for use in figures.gpus:
        was_used = use.uuid in used if used else (use.peak_bytes or 0) > GIB
        if was_used and use.total_bytes and use.peak_bytes:
            room[use.index] = use.total_bytes - use.peak_bytes
    return room


def growth_text(growth: Growth) -> str:
    text = f"Its memory on GPU {growth.gpu} grows by {size_text(60 * growth.rate)} a minute."
    if growth.free is None or growth.rate <= 0:
        return text
    left = growth.free / growth.rate
    return f"{text} " + (
        f"The GPU will be full in {duration_text(left)}." if left > 3 else "It has filled the GPU."
    )


def is_traced(context: Context) -> bool:
    watch = context.evidence.watch
    return bool(watch and (watch.unsplit or any(use.memory for use in watch.figures.processes)))


def neighbours(context: Context) -> list[ProcessUse]:
    """Others that held a tenth or more of a GPU that the watched job used, the largest first."""
    if context.evidence.watch is None:
        return []
    figures = context.evidence.watch.figures
    # A job that could not even make its context is seen on none.
    used = {use.uuid for use in figures.processes if use.in_job} or {
        use.uuid for use in figures.gpus[:1]
    }
    totals = {use.uuid: use.total_bytes or 0 for use in figures.gpus if use.uuid in used}
    others = (use for use in figures.processes if not use.in_job and totals.get(use.uuid))
    large = (use for use in others if use.peak_bytes > totals[use.uuid] / 10)
    return sorted(large, key=lambda use: -use.peak_bytes)


def neighbours_seen(context: Context) -> list[str]:
    return [
        f"PID {use.pid} ({use.name or '?'}) held {size_text(use.peak_bytes)} of GPU {use.gpu}."
        for use in neighbours(context)[:4]
    ]


def watch_figures(watch: WatchEvidence, findings: list[Finding]) -> Watched:
    # In a container the job's PIDs may be hidden, and then its memory is nobody's.
    used_a_gpu = any(use.in_job for use in watch.figures.processes) or any(
        use.unattributed_bytes > GIB for use in watch.figures.gpus
    )
    room = room_left(watch.figures) if used_a_gpu else {}
    figures = replace(watch.figures, limiting_gpu=min(room, key=room.__getitem__, default=None))
    for finding in findings:
        if finding.id == "job-failed":
            figures.blame = cast(Blame, finding.facts["blame"])
            figures.blame_reason = " ".join(finding.seen)
    return figures


def watch_gaps(context: Context, watch: WatchEvidence) -> Gaps:
    yield from (Gap("some samples", why) for why in watch.unanswered)
    if watch.unread:
        yield Gap("some of the job's output", watch.unread)
    yield from (Gap("the trace", why) for why in watch.untraced)
    yield from (Gap("what fills its memory", why) for why in watch.unsplit)
    least, why = GIB, "no process lists it"
    if context.host.container:
        least, why = 256 * MIB, "this container may not see the PIDs"
    for use in watch.figures.gpus:
        if (size := use.unattributed_bytes) > least:
            yield Gap(f"whose {size_text(size)} of GPU {use.index}'s peak was", why)
