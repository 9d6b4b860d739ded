"""The rule about a job that failed, where no other says why."""

from collections.abc import Iterator

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.messages.entry import CHECK_TORCH
from gpudoctor.catalog.xids import UNLISTED, XIDS, Xid
from gpudoctor.diagnosis.analysis.endings import job_ending
from gpudoctor.diagnosis.analysis.messages import code_meanings
from gpudoctor.diagnosis.analysis.setting import framework
from gpudoctor.diagnosis.analysis.watch import room_left
from gpudoctor.diagnosis.citation import citations, cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.model.logs import Ending, EndingKind
from gpudoctor.model.report import Finding
from gpudoctor.model.watch import Blame, Watched
from gpudoctor.text.units import GIB, count_text

# What a job leaves behind, or brings on itself.
_NO_CAUSE = ("ghost-memory", "gpu-occupied", "stray-context", "invalid-visible-devices")
_KILLED = 137
_SLACK = 10  # seconds between the job's end and the reading of the log
_ALL_BUT_FULL = 1.5 * GIB
_BLAME: dict[Blame, str] = {
    "job": "The fault is the job's own.",
    "machine": "The fault is the machine's.",
    "unknown": "Whose fault it was cannot be told.",
}
_UNEXPLAINED = ("The job failed, and no known message says why.", "Begin at the quoted line.")
_ENDINGS: dict[EndingKind, tuple[str, str]] = {
    "bug": (
        "The job failed with an error in its own code, input or packages. No GPU is at fault.",
        "Correct what the traceback points to.",
    ),
    "cancelled": (
        "The scheduler ended the job, because of: {name}.",
        "If it was still making progress, ask for more time, or resume from a checkpoint.",
    ),
    "stopped": (
        "The job was told to stop.",
        "Find out who sent the signal: a launcher, the scheduler, or a terminal that closed.",
    ),
    "crash": (
        "The job crashed with {name}, and no known message says why.",
        "With PYTHONFAULTHANDLER=1, Python prints the line where it crashes.",
    ),
    "exit": (
        "The job failed, but its own error is not in this text.",
        "Look further up, or in the log of the first process that failed.",
    ),
}


@rule("job-failed", "info", blames_gpus=False, last=True)
def job_failed(context: Context) -> Claims:
    """A job failed.

    What was seen: In a log, an exception, an abort, a signal, a fatal line or a launcher's exit
    code that no error explains; the verdict is then unknown. Under `watch`, the command exited with
    other than 0, and had not been told to stop. It is the machine's fault if a test afterwards, an
    ECC count or an Xid says so, and the job's own if all its GPUs then pass.
    Why it matters: It says whether to run the job elsewhere, or to look at the job.
    What to do: For the machine, deal with the other findings. For the job, begin at the quote.
    When this is wrong: A job may print an exception and go on. A fault that leaves no trace, such
    as the network's, is put down to the job.
    Sources: NVIDIA's Xid catalogue; torchrun's, Slurm's and Python's own messages.
    """
    watch = context.evidence.watch
    if watch is None:
        is_explained = any(finding.severity == "error" for finding in context.findings)
        if (ending := job_ending(context)) and not is_explained:
            yield _logged(context, ending)
        return
    if not watch.figures.exit_code or watch.interrupted:
        return
    blame, reasons = _blame(context, watch.figures)
    ending = job_ending(context)
    if ending and not any(map(_is_about_the_job, context.findings)):
        reasons.append(cite(ending.quote))
    elif watch.figures.exit_code == _KILLED and not context.shows("host-memory"):
        reasons.append("It got SIGKILL, which usually means that the host's memory ran out.")
    yield Claim(
        _BLAME[blame],
        action="fix-job" if blame == "job" else "none",
        seen=reasons,
        confidence="possible" if blame == "unknown" else "likely",
        facts={"exit_code": watch.figures.exit_code, "blame": blame},
        subject="the job",
    )


def _logged(context: Context, ending: Ending) -> Claim:
    summary, advice = _ENDINGS.get(ending.kind, _UNEXPLAINED)
    if ending.kind == "crash" and framework(context) == "llama":
        advice = _UNEXPLAINED[1]
    calls = context.messages_of("nvml-call")
    claim = Claim(
        summary.format(name=ending.name),
        action="fix-job" if ending.kind in ("bug", "cancelled") else "none",
        seen=[cite(ending.quote), *(line for one in calls for line in code_meanings(one))],
        advice=advice,
        confidence="likely",
        facts={"blame": "job" if ending.kind == "bug" else "unknown"},
        ranks=[ending.rank] if ending.rank is not None and ending.kind == "bug" else [],
        subject="the job",
    )
    if ending.kind not in ("bug", "cancelled", "stopped"):
        claim.advice += " To rule out the machine:"
        uses_torch = framework(context) == "torch"
        claim.commands = [CHECK_TORCH.command if uses_torch else "gpudoctor check"]
    return claim


def _is_about_the_job(finding: Finding) -> bool:
    """It comes from the job's output or its ranks, and not from the check afterwards."""
    is_quoted = any(line.quote for line in citations(finding.seen))
    return finding.is_error and (is_quoted or "pid" in finding.facts)


def _blame(context: Context, figures: Watched) -> tuple[Blame, list[str]]:
    told = [one for one in context.findings if _is_about_the_job(one) and not one.caused_by]
    errors = [one for one in context.findings if one.is_error and not _is_about_the_job(one)]
    errors = [one for one in errors if one.id not in _NO_CAUSE]
    if reason := next(_against_the_machine(context, figures, errors), None):
        return "machine", [reason]
    for cause in (one for one in told if one.confidence != "possible"):
        if cause.action == "fix-job" and cause.id not in ("rank-died", "nccl-timeout"):
            return "job", [f"The cause is {cause.id}."]
        return "unknown", [f"The cause is {cause.id}, which need not be the job's own doing."]
    if context.ending("bug"):
        return "job", ["It ended with an error in its own code, input or packages."]
    tests = [target.device.test for target in context.targets]
    if not tests or not all(test.passed and not test.beside_a_job for test in tests):
        return "unknown", ["Not all its GPUs could be tested in full afterwards."]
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
