"""What a watched run comes to, beside its findings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from gpudoctor.diagnosis.context import Context
from gpudoctor.model.report import Finding, NotChecked
from gpudoctor.model.watch import Blame, Watched, WatchEvidence
from gpudoctor.text.units import GIB, MIB, size_text


def room_left(figures: Watched) -> dict[int, int]:
    """At the peak, on each GPU that the job used."""
    used = {use.uuid for use in figures.processes if use.in_job}
    room = {}
    for use in figures.gpus:
        if (
            use.total_bytes
            and use.peak_bytes
            and (use.uuid in used if used else use.peak_bytes > GIB)
        ):
            room[use.index] = use.total_bytes - use.peak_bytes
    return room


def watch_figures(watch: WatchEvidence, findings: list[Finding]) -> Watched:
    room = room_left(watch.figures)
    figures = replace(watch.figures, limiting_gpu=min(room, key=room.__getitem__, default=None))
    for finding in findings:
        if finding.id == "job-failed":
            figures.blame = cast(Blame, finding.facts["blame"])
            figures.blame_reason = " ".join(finding.seen)
    return figures


def watch_gaps(context: Context, watch: WatchEvidence) -> Iterator[NotChecked]:
    for why in watch.unanswered:
        yield NotChecked("some samples", why)
    for why in watch.untraced:
        yield NotChecked("the trace", why)
    for use in watch.figures.gpus:
        if use.unattributed_bytes > (256 * MIB if context.host.container else GIB):
            why = (
                "this container may not see the PIDs"
                if context.host.container
                else "no process lists it"
            )
            yield NotChecked(
                f"whose {size_text(use.unattributed_bytes)} of GPU {use.index}'s peak was", why
            )
