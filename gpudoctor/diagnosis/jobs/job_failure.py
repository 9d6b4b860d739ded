"""The rule about a job that failed, where no other says why."""

from collections.abc import Iterator

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS, Xid
from gpudoctor.diagnosis.citation import cite, quotes_a_file
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.jobs.claims import STALLS
from gpudoctor.diagnosis.jobs.logged_failure import claim_of, logged_failure
from gpudoctor.diagnosis.jobs.watch import neighbours_seen, room_left
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.report import THE_JOB, Facts, Finding
from gpudoctor.model.watch import Blame, Watched
from gpudoctor.text.units import GIB, count_text

# A job causes these itself, so they do not show that the machine made it fail.
_NO_CAUSE = ("ghost-memory", "gpu-occupied", "stray-context", "invalid-visible-devices")
_KILLED = 137
_SLACK = 10  # seconds between the job's end and the reading of the log
_ALL_BUT_FULL = 1.5 * GIB
_BLAME: dict[Blame, str] = {
    "job": "The fault is the job's own.",
    "machine": "The fault is the machine's.",
    "neighbour": "The cause is a neighbour, which had the memory.",
    "unknown": "Whose fault it was cannot be told.",
}


@Rule("job-failed", "info", blames_gpus=False, last=True)
def job_failed(context: Context) -> Claims:
    """A job failed.

    What was seen: In a log, an exception, an abort, a signal, a line at the error level or an exit
    code that no fault explains; the verdict is then unknown. It quotes the first error of the last
    burst, and `facts.layer` says where its words point. Under `watch`, the command exited with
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
        if (failure := logged_failure(context)) and not is_explained:
            yield claim_of(context, failure)
        return
    if not watch.figures.exit_code or watch.interrupted:
        return
    blame, reasons = _blame(context, watch.figures)
    failure, facts = logged_failure(context), Facts(exit_code=watch.figures.exit_code, blame=blame)
    if failure and not any(map(_is_about_the_job, context.findings)):
        reasons += [cite(one.quote) for one in failure.quoted]
        if failure.layer:
            facts["layer"] = failure.layer
    elif watch.figures.exit_code == _KILLED and not context.shows("host-memory"):
        reasons.append("It got SIGKILL, which usually means that the host's memory ran out.")
    yield Claim(
        _BLAME[blame],
        action="fix-job" if blame == "job" else "none",
        seen=reasons,
        confidence="possible" if blame == "unknown" else "likely",
        facts=facts,
        subject=THE_JOB,
    )


def _is_about_the_job(finding: Finding) -> bool:
    """It comes from the job's output or its ranks, and not from the check afterwards."""
    is_its_own = finding.id in STALLS or finding.subject == THE_JOB
    return finding.is_error and (is_its_own or quotes_a_file(finding.seen))


def _machines_errors(context: Context) -> list[Finding]:
    errors = (one for one in context.findings if one.is_error and not _is_about_the_job(one))
    return [one for one in errors if one.id not in _NO_CAUSE]


def _all_passed(context: Context) -> bool:
    tests = [target.device.test for target in context.targets]
    return bool(tests) and all(test.passed and not test.beside_a_job for test in tests)


def nan_loss_text(context: Context, figures: Watched) -> str:
    errors, said = _machines_errors(context), "The job printed a NaN loss"
    if reason := next(_against_the_machine(context, figures, errors), None):
        return f"{said}, and its GPUs showed a fault, which may be the cause. {reason}"
    if errors or not _all_passed(context):
        outcome = "showed no fault during the run, but did not all get a full test afterwards"
    else:
        outcome = "showed no fault, and passed the quick test afterwards"
    return (
        f"{said}. Its GPUs {outcome}. The usual causes are the learning rate, an overflow in "
        "float16, and bad data. `gpudoctor check --level stress` goes further: it checks every "
        "result under sustained load."
    )


def _blame(context: Context, figures: Watched) -> tuple[Blame, list[str]]:
    errors = _machines_errors(context)
    if reason := next(_against_the_machine(context, figures, errors), None):
        return "machine", [reason]
    for cause in filter(_is_about_the_job, context.findings):
        if cause.caused_by or cause.confidence == "possible":
            continue
        if cause.id == "gpu-occupied":
            return "neighbour", neighbours_seen(context) or [
                "Its process cannot be seen from here."
            ]
        if cause.action == "fix-job" and cause.id not in ("rank-died", "nccl-timeout"):
            return "job", [f"The cause is {cause.id}."]
        return "unknown", [f"The cause is {cause.id}, which need not be the job's own doing."]
    if context.ending("bug"):
        return "job", ["It ended with an error in its own code, input or packages."]
    if not _all_passed(context):
        return "unknown", ["Not all its GPUs could be tested in full afterwards."]
    if errors:
        return "unknown", ["A GPU is faulty, but it may not have used it."]
    return "job", ["Its GPUs passed a test afterwards.", *_against_the_job(context, figures)]


def _against_the_job(context: Context, figures: Watched) -> list[str]:
    if own := [event for event, xid in _xids(context, figures) if xid.weight == "application"]:
        return ["One of its kernels made a fault.", cite(own[0])]
    room = room_left(figures)
    if room and min(room.values()) < _ALL_BUT_FULL:
        return [f"GPU {min(room, key=room.__getitem__)} was all but full."]
    return []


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
