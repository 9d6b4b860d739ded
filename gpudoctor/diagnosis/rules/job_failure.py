"""The rule about a watched job that failed."""

from collections.abc import Iterator

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS, Xid
from gpudoctor.diagnosis.analysis.watch import room_left
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.model.report import Finding
from gpudoctor.model.watch import Blame, Watched
from gpudoctor.text.units import GIB, count_text

# What a job leaves behind, or brings on itself.
_NO_CAUSE = ("ghost-memory", "gpu-occupied", "stray-context", "invalid-visible-devices")
_SLACK = 10  # seconds between the job's end and the reading of the log
_ALL_BUT_FULL = 1.5 * GIB
_BLAME: dict[Blame, str] = {
    "job": "The fault is the job's own.",
    "machine": "The fault is the machine's.",
    "unknown": "Whose fault it was cannot be told.",
}


@rule("job-failed", "info", blames_gpus=False, last=True)
def job_failed(context: Context) -> Claims:
    """A watched job failed.

    What was seen: Under `watch`, the command exited with other than 0, and had not been told to
    stop. It is the machine's fault if a test afterwards, an ECC count or an Xid says so, and the
    job's own if all its GPUs then pass.
    Why it matters: It says whether to run the job elsewhere, or to look at the job.
    What to do: For the machine, deal with the other findings. For the job, explain its log.
    When this is wrong: A fault that leaves no trace, such as the network's, is put down to the job.
    Sources: NVIDIA's Xid catalogue.
    """
    watch = context.evidence.watch
    if watch is None or not watch.figures.exit_code or watch.interrupted:
        return
    blame, reasons = _blame(context, watch.figures)
    yield Claim(
        _BLAME[blame],
        action="fix-job" if blame == "job" else "none",
        seen=reasons,
        confidence="possible" if blame == "unknown" else "likely",
        facts={"exit_code": watch.figures.exit_code, "blame": blame},
        subject="the job",
    )


def _blame(context: Context, figures: Watched) -> tuple[Blame, list[str]]:
    errors = [one for one in context.findings if one.is_error and one.id not in _NO_CAUSE]
    if reason := next(_against_the_machine(context, figures, errors), None):
        return "machine", [reason]
    if not context.targets or not all(target.device.test.passed for target in context.targets):
        return "unknown", ["Not all its GPUs could be tested afterwards."]
    if errors:
        return "unknown", ["A GPU is faulty, but it may not have used it."]
    reasons, room = ["Its GPUs passed a test afterwards."], room_left(figures)
    if own := [event for event, xid in _xids(context, figures) if xid.weight == "application"]:
        reasons += ["One of its kernels made a fault.", cite(own[0])]
    elif room and min(room.values()) < _ALL_BUT_FULL:
        reasons.append(f"GPU {min(room, key=room.__getitem__)} was all but full.")
    return "job", reasons


def _against_the_machine(
    context: Context, figures: Watched, errors: list[Finding]
) -> Iterator[str]:
    # A job that was never seen on a GPU is not explained by one bad GPU among good ones.
    seen_at_work = any(use.in_job for use in figures.processes)
    for finding in errors:
        if seen_at_work or all(finding.concerns(ref(gpu)) for gpu in context.gpus):
            yield f"The check afterwards found {finding.id}."
    for use in figures.gpus:
        if use.new_ecc_errors:
            count = count_text(use.new_ecc_errors, "uncorrected ECC error")
            yield f"GPU {use.index} had {count} during the run."
    for event, xid in _xids(context, figures):
        if xid.is_serious or xid.weight in ("glitch", "job"):
            yield f"Xid {event.code} came during the run: {xid.meaning}."


def _xids(context: Context, figures: Watched) -> Iterator[tuple[Event, Xid]]:
    ours = {gpu.pci for gpu in context.gpus}
    for event in context.events_of("xid"):
        if event.pci in ours and event.age is not None and event.age < figures.seconds + _SLACK:
            yield event, XIDS.get(event.code or 0, UNLISTED)
