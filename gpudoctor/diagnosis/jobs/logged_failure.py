"""What can be said of a logged failure that no fault explains: its line, its layer, a next step."""

from gpudoctor.catalog.layer_steps import PLACES, step_in
from gpudoctor.catalog.messages import OF_VICTIMS
from gpudoctor.catalog.messages.entry import CHECK_TORCH
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.jobs.endings import job_ending
from gpudoctor.diagnosis.messages import code_meanings
from gpudoctor.diagnosis.rule import Claim
from gpudoctor.model.logs import EndingKind, Failure
from gpudoctor.model.report import THE_JOB

_BEGIN = "Begin at the quoted line."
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
        "With PYTHONFAULTHANDLER=1, Python prints the line where it crashes; for other programs, "
        "use gdb.",
    ),
    "exit": (
        "The job failed, but its own error is not in this text.",
        "Look further up, or in the log of the first process that failed.",
    ),
    "error": ("The text reports a problem, and no known message says what caused it.", _BEGIN),
}
_UNEXPLAINED = ("The job failed, and no known message says why.", _BEGIN)


def logged_failure(context: Context) -> Failure | None:
    text, ending = context.evidence.text, job_ending(context)
    if text is None or ending is None:
        return None
    # A rank's own bug, or the scheduler's order, explains whatever errors came after it.
    outranks = ending.kind == "cancelled" or (ending.kind == "bug" and context.shows(*OF_VICTIMS))
    if text.failure and not (outranks and text.failure.first != ending):
        return text.failure
    return Failure(ending, layer="scheduler" if ending.kind == "cancelled" else None)


def _kind_of(context: Context, failure: Failure) -> EndingKind:
    first, last = failure.first, failure.last
    # A script may catch its own exception, and then fail of something else.
    if first.kind == "bug" and last and last.kind in ("exception", "fatal"):
        return "bug" if context.shows(*OF_VICTIMS) else "exception"
    return "exception" if first.kind == "error" and last and last.kind != "error" else first.kind


def claim_of(context: Context, failure: Failure) -> Claim:
    kind, calls = _kind_of(context, failure), context.messages_of("nvml-call")
    summary, advice = _ENDINGS.get(kind, _UNEXPLAINED)
    claim = Claim(
        summary.format(name=failure.first.name),
        action="fix-job" if kind in ("bug", "cancelled") else "none",
        seen=[
            *(cite(one.quote) for one in failure.quoted),
            *(n for one in calls for n in code_meanings(one)),
        ],
        advice=advice,
        confidence="likely",
        facts={"blame": "job" if kind == "bug" else "unknown"},
        ranks=[failure.first.rank] if failure.first.rank is not None and kind == "bug" else [],
        subject=THE_JOB,
    )
    if failure.layer:
        claim.facts["layer"] = failure.layer
    if kind not in ("cancelled", "stopped"):
        _add_the_step(context, claim, failure, kind)
    if failure.advice:
        claim.advice = f'The program advises: "{failure.advice.text}" {claim.advice}'
    return claim


def _add_the_step(context: Context, claim: Claim, failure: Failure, kind: EndingKind) -> None:
    uses_torch = framework(context) == "torch"
    if failure.layer is None or failure.layer == "script":
        if kind != "bug":
            claim.advice += " To rule out the machine:"
            claim.commands = [CHECK_TORCH.command if uses_torch else "gpudoctor check"]
        return
    error = " ".join(f"{one.name} {one.quote.text}" for one in failure.quoted)
    step = step_in(failure.layer, error)
    claim.summary += f" Its words point to {PLACES[failure.layer]}."
    claim.advice = f"{claim.advice} {step.advice}" if kind == "exit" else step.advice
    claim.commands = [step.command] if step.command else []
    if uses_torch and failure.layer == "package":
        claim.commands.append(CHECK_TORCH.command)
