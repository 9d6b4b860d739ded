"""Saying what a repair changed and whether it worked, and the exit code that goes with it."""

from dataclasses import replace
from typing import NamedTuple

from click import unstyle

from gpudoctor.model.report import Report
from gpudoctor.remediation.choose import root_causes
from gpudoctor.remediation.execute import Executor
from gpudoctor.remediation.plan import Plan
from gpudoctor.remediation.repairs import REPAIRS
from gpudoctor.report.formats.table import render_finding
from gpudoctor.report.untested import sentences
from gpudoctor.report.wording import subject
from gpudoctor.text.terminal import escape_control, wrap

REPAIRED, NOT_REPAIRED, UNVERIFIED = 0, 1, 3
UNCHANGED = "Nothing was changed."
_BEYOND_US = {
    "reboot": "Only a reboot will help",
    "inspect-hardware": "Only work on the hardware, or the vendor, will help",
}


class FixResult(NamedTuple):
    code: int
    lines: list[str]


def findings_text(
    report: Report, planned: bool = False, mention_abandoned: bool = True
) -> list[str]:
    """Errors and warnings that stand by themselves. Above a plan, none says to run `fix`."""
    shown = [f for f in report.findings if f.severity != "info" and not f.caused_by]
    if mention_abandoned:
        shown += (f for f in report.findings if f.id == "job-abandoned" and f not in shown)
    offered = [found for repair in REPAIRS.values() for found in repair.offered_for(report)]
    shown += (f for f in offered if f not in shown)
    if planned:
        fixable = [f for f in shown if f.is_error and any(r.cures(f) for r in REPAIRS.values())]
        fixable += [] if root_causes(report) else offered
        shown = [replace(f, advice="", commands=[]) if f in fixable else f for f in shown]
    blocks = (render_finding(finding, subject(finding, report)) for finding in shown)
    return [unstyle(line) for block in blocks for line in (*block, "")]


def left_alone(report: Report) -> FixResult:
    """The result of a run that had no step to take."""
    causes = root_causes(report)
    if not causes:
        if report.verdict == "unknown":
            why = next((f"{gap.what}: {gap.why}" for gap in report.not_checked), "a test")
            return FixResult(
                UNVERIFIED, wrap(f"Nothing to repair was found, but not all was checked ({why}).")
            )
        untested = [line for text in sentences(report) for line in wrap(text)]
        return FixResult(REPAIRED, ["Nothing to repair.", *untested])
    lines = []
    for cause in causes:
        verdict = _BEYOND_US.get(cause.action, "This run has no repair")
        link = "with" if cause.action in _BEYOND_US else "for"
        lines += wrap(f"{verdict} {link} {cause.id}. See its next step above.")
    return FixResult(NOT_REPAIRED, lines)


def what_changed(plans: list[Plan], executor: Executor) -> list[str]:
    lines = [line for title in executor.done for line in wrap(title, "Done: ")] or [UNCHANGED]
    afterwards = [text for plan in executor.finished for text in plan.afterwards]
    lines += [line for notice in (*executor.notices, *afterwards) for line in wrap(notice)]
    if undo := [
        command for plan in plans for command in plan.undo_commands(executor.commands_done)
    ]:
        lines += ["To undo it:", *(f"  {command}" for command in undo)]
    return lines


def what_went_wrong(plans: list[Plan], executor: Executor) -> list[str]:
    lines = []
    for problem in executor.problems:
        lines += [line for text in problem.sentences for line in wrap(text)]
        # To be copied, so never wrapped.
        lines += [f"  {escape_control(command)}" for command in problem.commands]
    states = (REPAIRS[plan.kind].state_after_failure(plan) for plan in plans)
    return [*lines, *(line for state in dict.fromkeys(states) if state for line in wrap(state))]


def verified(plans: list[Plan], before: Report, after: Report) -> FixResult:
    proofs = [REPAIRS[plan.kind].proof(plan, before, after) for plan in plans]
    lines = [line for proof in dict.fromkeys(proofs) if proof for line in wrap(proof)]
    if findings := findings_text(after):
        lines += ["", *findings]
    if after.verdict == "unhealthy":
        hints = (REPAIRS[plan.kind].if_still_faulty(root_causes(after)) for plan in plans)
        advice = next(filter(None, hints), "See above.")
        return FixResult(NOT_REPAIRED, [*lines, f"Still faulty. {advice}"])
    if not proofs or None in proofs or after.verdict == "unknown":
        why = next((f" ({gap.what}: {gap.why})" for gap in after.not_checked), "")
        return FixResult(UNVERIFIED, [*lines, *wrap(f"Done, but it could not be verified{why}.")])
    warning = ", with a warning" if after.verdict == "degraded" else ""
    return FixResult(REPAIRED, [*lines, f"Repaired and verified{warning}."])
