"""What logs and pastes leave open, and what part of them was not read."""

from collections.abc import Iterator

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.jobs.endings import job_ending, killed_a_job
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.report import Finding
from gpudoctor.text.units import list_text

Gap = tuple[str, str, bool]  # what, why, and whether the verdict cannot stand without it
_MOST_NAMED = 4


def text_gaps(context: Context, findings: list[Finding]) -> Iterator[Gap]:
    text = context.evidence.text
    if text:
        yield from _gpus(context, text)
        yield from _unread(context, text)
    if not (context.evidence.watch or any(finding.severity == "error" for finding in findings)):
        yield from _failure(context, text)


def _gpus(context: Context, text: LogEvidence) -> Iterator[Gap]:
    is_a_jobs = text.endings or context.shows("at-work") or framework(context)
    if text.alone and (text.recognised or is_a_jobs):
        yield "the GPUs themselves", "only text was read", False
    elif text.alone:
        why = "nothing in the text is about them"
        if context.shows("names-cuda"):
            why = "the text names them, but has no reading and no error that is known"
        yield "the GPUs", f"{why}; give more of the log, or run `gpudoctor check` there", True
    are_cards = bool(context.gpus) and not any(gpu.is_on_a_board for gpu in context.gpus)
    if context.shows("no-nvswitch") and text.alone and not are_cards:
        why = "Fabric Manager found none, and an HGX or DGX board needs them; run `gpudoctor check`"
        yield "whether it should have NVSwitches", why, True


def _unread(context: Context, text: LogEvidence) -> Iterator[Gap]:
    for source in text.cut_short:
        why = "the compressed file is cut short or damaged"
        yield f"the end of {source or 'the text'}", why, True
    for why in text.unread_reports:
        yield "a report inside a log", why, True
    if context.shows("part-of-a-report") and not context.evidence.watch:
        yield "a saved report", "only a part of it is here, without its findings", True
    for why in text.unread:
        yield "part of the input", why, True
    if names := text.passed_over[:_MOST_NAMED]:
        more = text.passed_over_count - len(names)
        what = list_text([*names, f"{more:,} more"] if more else names)
        yield what, "not a log; name a file to have it read", False
    if text.bystanders:
        why = "not seen to use a GPU; explain that service's own log if it does"
        yield f"the errors of {list_text(text.bystanders, _MOST_NAMED)}", why, False


def _failure(context: Context, text: LogEvidence | None) -> Iterator[Gap]:
    """A job that failed leaves no verdict of healthy or untested."""
    if context.ending("bug", "cancelled"):
        yield "whether the GPUs work", "the job ended before it could show that", True
    elif job_ending(context):
        yield "why the job failed", "no known message explains it", True
    elif any(not one.survived for one in context.messages_of("nccl-warning")):
        yield "NCCL's warning", "it is not a known one, and the job is not seen to go on", True
    elif killed_a_job(context):
        yield "whether the GPUs work", "the kernel ended what may have been a job", True
    elif text and text.complaint:
        yield "whether a complaint matters", str(text.complaint), False
    elif text and text.last_line:
        yield (
            "how the job ended",
            f"the log has no sign of that, and stops at {text.last_line}",
            False,
        )
