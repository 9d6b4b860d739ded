"""What a watched run comes to: the GPU that limits it, and whose fault a failure was."""

from collections.abc import Iterator
from dataclasses import replace

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.diagnosis.context import Context, quote, ref
from gpudoctor.model.report import Finding, NotChecked
from gpudoctor.model.watch import Watched, WatchEvidence
from gpudoctor.text.units import GIB, MIB, count_text, size_text

# What a job leaves behind, or brings on itself.
_NO_CAUSE = ("ghost-memory", "gpu-occupied", "stray-context", "invalid-visible-devices")
_SLACK = 10  # seconds between the job's end and the reading of the log


def judge_run(context: Context, watch: WatchEvidence, findings: list[Finding]) -> Watched:
    figures = replace(watch.figures)
    used = {use.uuid for use in figures.processes if use.in_job}
    room = {
        use.index: use.total_bytes - use.peak_bytes
        for use in figures.gpus
        if use.total_bytes
        and use.peak_bytes
        and (use.uuid in used or (not used and use.peak_bytes > GIB))
    }
    figures.limiting_gpu = min(room, key=room.__getitem__, default=None)
    if figures.exit_code and not watch.interrupted:
        machine = next(_against_the_machine(context, figures, findings), None)
        faults = [
            e
            for e in _xids(context, figures)
            if XIDS.get(e.code or 0, UNLISTED).weight == "application"
        ]
        if machine:
            figures.blame, figures.blame_reason = "machine", machine
        elif not context.targets or not all(
            target.device.test.passed for target in context.targets
        ):
            figures.blame, figures.blame_reason = (
                "unknown",
                "Not all its GPUs could be tested afterwards.",
            )
        elif any(one.is_error and one.id not in _NO_CAUSE for one in findings):
            figures.blame, figures.blame_reason = (
                "unknown",
                "A GPU is faulty, but it may not have used it.",
            )
        else:
            figures.blame, figures.blame_reason = "job", "Its GPUs passed a test afterwards."
            if faults:
                figures.blame_reason += f" One of its kernels made a fault. {quote(faults[0])}"
            elif min(room.values(), default=2 * GIB) < 1.5 * GIB:
                figures.blame_reason += f" GPU {figures.limiting_gpu} was all but full."
    return figures


def _xids(context: Context, figures: Watched) -> list[Event]:
    ours = {gpu.pci for gpu in context.gpus}
    return [
        e for e in context.events_of("xid") if e.pci in ours and e.age < figures.seconds + _SLACK
    ]


def _against_the_machine(
    context: Context, figures: Watched, findings: list[Finding]
) -> Iterator[str]:
    # A job that was never seen on a GPU is not explained by one bad GPU among good ones.
    seen_at_work = any(use.in_job for use in figures.processes)
    for finding in findings:
        relevant = seen_at_work or all(finding.concerns(ref(gpu)) for gpu in context.gpus)
        if finding.is_error and finding.id not in _NO_CAUSE and relevant:
            yield f"The check afterwards found {finding.id}."
    for use in figures.gpus:
        if use.new_ecc_errors:
            errors = count_text(use.new_ecc_errors, "uncorrected ECC error")
            yield f"GPU {use.index} had {errors} during the run."
    for event in _xids(context, figures):
        xid = XIDS.get(event.code or 0, UNLISTED)
        if xid.is_serious or xid.weight == "job":
            yield f"Xid {event.code} came during the run: {xid.meaning}."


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
