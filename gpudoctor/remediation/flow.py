"""The one flow of every repair: diagnose, plan, ask, look again, act, verify, and say so."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from gpudoctor.criteria.visible_devices import find_by_id
from gpudoctor.model.errors import UsageError
from gpudoctor.model.host import Holder
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.model.request import Level, Request
from gpudoctor.pipeline import run_check
from gpudoctor.remediation.choose import make_plans, smallest_repairs
from gpudoctor.remediation.execute import Executor
from gpudoctor.remediation.outcome import (
    NOT_REPAIRED,
    REPAIRED,
    UNCHANGED,
    UNVERIFIED,
    FixResult,
    findings_text,
    left_alone,
    verified,
    what_changed,
    what_went_wrong,
)
from gpudoctor.remediation.plan import FixOptions, Plan
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.repairs.ghosts import is_shown_clear
from gpudoctor.remediation.script import as_script, as_text
from gpudoctor.remediation.survey import read_host_state
from gpudoctor.text.terminal import escape_control, wrap
from gpudoctor.text.units import list_text


class Console(Protocol):
    is_terminal: bool

    def tell(self, *lines: str) -> None: ...
    def result(self, *lines: str) -> None: ...
    def agrees(self) -> bool: ...
    def confirms(self, holder: Holder) -> bool: ...


@dataclass
class Fix:
    options: FixOptions
    reset_names: list[str]
    dry_run: bool
    yes: bool
    timeout: float
    console: Console

    def run(self) -> int:
        if self.dry_run or not (self.yes or self.console.is_terminal):
            return self._only_plan()
        with _only_fix() as alone:
            outcome = self._repair() if alone else _stop("Another `gpudoctor fix` is running.")
        self.console.result(*outcome.lines)
        return outcome.code

    def _only_plan(self) -> int:
        report, options = self._diagnose(self.options)
        plans = make_plans(report, read_host_state(report, options, None), options)
        runs, refused = any(r.runs for r in plans), any(r.refusals for r in plans)
        outcome = FixResult(REPAIRED, []) if runs or refused else self._no_steps(report)
        script = as_script(report, plans, [*findings_text(report), *outcome.lines])
        self.console.result(*script.splitlines())
        self.console.tell(*as_text([plan for plan in plans if plan.refusals], ""))
        if runs and not self.dry_run:
            self.console.tell(f"There is no terminal to ask on. {UNCHANGED} Add --yes to go ahead.")
        return NOT_REPAIRED if refused or (runs and not self.dry_run) else outcome.code

    def _repair(self) -> FixResult:
        privilege = Privilege(may_ask=self.console.is_terminal)
        report, options = self._diagnose(replace(self.options, can_confirm=not self.yes))
        plans = make_plans(report, read_host_state(report, options, privilege), options)
        shown = [
            *findings_text(
                report, planned=bool(plans) and options == smallest_repairs(report, options)
            ),
            *as_text(plans, "sudo " * privilege.needed),
        ]
        agreed = [plan for plan in plans if plan.runs]
        refused = [plan.title for plan in plans if plan.refusals]
        if not agreed:
            outcome = FixResult(NOT_REPAIRED, [UNCHANGED]) if refused else self._no_steps(report)
            return FixResult(outcome.code, [*shown, *outcome.lines])
        self.console.tell(*shown)
        if not self._has_consent(agreed):
            return _stop("Declined.")
        executor = Executor(privilege, lambda text: self.console.tell(escape_control(text)))
        if obstacle := privilege.obstacle(executor.raised_commands(agreed)):
            return _stop(f"{obstacle} With --dry-run you get a script for whoever has root.")
        look, current = self._plan_again(options, privilege)
        if _saw_less(report, look):
            return _stop("The driver did not answer when the machine was looked at again.")
        if changes := _changes(agreed, current, look):
            return _stop(f"The machine has changed since the plan was made. {' '.join(changes)}")
        keys = {(plan.kind, plan.gpu) for plan in agreed}
        still_due = [r for r in current if (r.kind, r.gpu) in keys and r.steps]
        if still_due:
            outcome = self._act(executor, still_due, report)
        else:
            outcome = self._no_longer_due(options)
        if refused:
            return FixResult(
                NOT_REPAIRED, [*outcome.lines, *wrap(f"Refused: {list_text(refused)}.")]
            )
        return outcome

    def _diagnose(self, options: FixOptions) -> tuple[Report, FixOptions]:
        level: Level = "passive" if self._only_configures else "quick"
        report = run_check(
            Request(level, self.timeout, nccl=False, prove_busy=True, find_all_holders=True)
        )
        indices = dict.fromkeys(_gpu_index(name, report) for name in self.reset_names)
        options = replace(options, reset_gpus=tuple(indices))
        return report, options if options.names_a_repair else smallest_repairs(report, options)

    @property
    def _only_configures(self) -> bool:
        others = replace(self.options, survive_sleep=False).names_a_repair or self.reset_names
        return self.options.survive_sleep and not others

    def _no_steps(self, report: Report) -> FixResult:
        if self._only_configures:
            return FixResult(REPAIRED, [UNCHANGED])
        return left_alone(report)

    def _has_consent(self, plans: list[Plan]) -> bool:
        holders = {holder.pid: holder for plan in plans for holder in plan.unconfirmed}
        return self.yes or (
            self.console.agrees() and all(map(self.console.confirms, holders.values()))
        )

    def _plan_again(
        self, options: FixOptions, privilege: Privilege | None
    ) -> tuple[Report, list[Plan]]:
        report = run_check(
            Request("passive", self.timeout, find_all_holders=True, second_look=True)
        )
        return report, make_plans(report, read_host_state(report, options, privilege), options)

    def _no_longer_due(self, options: FixOptions) -> FixResult:
        report, _ = self._diagnose(options)
        outcome = self._no_steps(report)
        gone = wrap(f"What was planned is no longer needed. {UNCHANGED}")
        return FixResult(outcome.code, [*gone, *findings_text(report), *outcome.lines])

    def _act(self, executor: Executor, plans: list[Plan], before: Report) -> FixResult:
        reloads = any(plan.kind == "reload" for plan in plans)
        outcome = FixResult(NOT_REPAIRED, [])
        with executor.guarded():
            executor.carry_out(plans)
            # Verified before the services return, or they would make the GPU too busy to test.
            if executor.interrupted and not executor.problems:
                executor.problems.append(
                    "Interrupted before it was verified. Run `gpudoctor check`."
                )
            elif not executor.problems:
                self.console.tell("Checking again...", "")
                try:
                    outcome = self._verify(plans, before, reloads)
                except Exception as error:  # what was changed must still be told
                    why = f"Done, but it could not be verified ({error!r})."
                    outcome = FixResult(UNVERIFIED, wrap(why))
        lines = what_changed(plans, executor)
        if executor.problems:
            return FixResult(NOT_REPAIRED, [*lines, *what_went_wrong(plans, executor)])
        return FixResult(outcome.code, [*lines, *outcome.lines])

    def _verify(self, plans: list[Plan], before: Report, reloaded: bool) -> FixResult:
        if any(plan.kind == "sleep" for plan in plans):
            _, left = self._plan_again(FixOptions(survive_sleep=True), None)
            if any(plan.steps or plan.refusals for plan in left):
                return FixResult(NOT_REPAIRED, ["The sleep set-up is still not complete."])
            if all(plan.kind == "sleep" for plan in plans):
                return FixResult(REPAIRED, ["The set-up is in place."])
        request = Request("quick", self.timeout, nccl=False, prove_busy=True, after_reload=reloaded)
        return verified(plans, before, run_check(request))


def _stop(reason: str) -> FixResult:
    return FixResult(NOT_REPAIRED, wrap(f"{reason} {UNCHANGED}"))


def _saw_less(first: Report, second: Report) -> bool:
    def answering(report: Report) -> set[int]:
        return {gpu.index for gpu in report.evidence.gpus if got(gpu.answered)}

    stuck = second.evidence.stalls or second.evidence.abandoned
    return bool(stuck and not first.evidence.stalls) or not answering(first) <= answering(second)


def _changes(agreed: list[Plan], current: list[Plan], look: Report) -> list[str]:
    """Why the consent no longer holds. A step that has become needless is no reason."""
    changes = []
    for key in dict.fromkeys((plan.kind, plan.gpu) for plan in agreed):
        earlier = [plan for plan in agreed if (plan.kind, plan.gpu) == key]
        now = [plan for plan in current if (plan.kind, plan.gpu) == key]
        if not now and not (earlier[0].kind == "ghosts" and is_shown_clear(look, earlier[0].gpu)):
            changes.append(f"This can no longer be planned: {earlier[0].title}.")
        known = [step for plan in earlier for step in plan.steps]
        for plan in now:
            changes += plan.refusals
            changes += [f"It would now: {step.title}." for step in plan.steps if step not in known]
    return changes


def _gpu_index(name: str, report: Report) -> int:
    gpus = report.evidence.gpus
    if name.isdecimal() and (not gpus or any(gpu.index == int(name) for gpu in gpus)):
        return int(name)
    target = find_by_id(name, gpus)
    if target is None or target.instance:
        here = list_text(gpu.index for gpu in gpus) or "none"
        raise UsageError(f"--reset-gpu: {name} does not name one whole GPU; GPUs here: {here}")
    return target.gpu.index


@contextmanager
def _only_fix() -> Iterator[bool]:
    """Locks a folder that every user can open, so there is no lock file to own or leave behind."""
    folder = os.open("/sys/module" if os.path.isdir("/sys/module") else "/", os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            alone = False
        yield alone
    finally:
        os.close(folder)
