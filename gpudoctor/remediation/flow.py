"""The one flow of every repair: diagnose, plan, ask, look again, act, verify, and say so."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.driver.building import before_a_reboot
from gpudoctor.diagnosis.driver.visible_devices import find_by_id
from gpudoctor.model.errors import UsageError
from gpudoctor.model.host import Holder
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.model.request import Level, Request
from gpudoctor.remediation.choose import Chosen, make_plans, smallest_repairs
from gpudoctor.remediation.execute import Executor, Problem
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
from gpudoctor.remediation.plan import Plan
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.repair import Consent
from gpudoctor.remediation.repairs import REPAIRS
from gpudoctor.remediation.script import as_script, as_text
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.terminal import escape_control, wrap
from gpudoctor.text.units import list_text


class Console(Protocol):
    is_terminal: bool

    def tell(self, *lines: str) -> None: ...
    def result(self, *lines: str) -> None: ...
    def agrees(self) -> bool: ...
    def confirms(self, holder: Holder) -> bool: ...
    def lets_stop(self, service: str) -> bool: ...


@dataclass
class Fix:
    asked: dict[str, list[str]]  # by a repair's name, the GPUs that were named for it
    consent: Consent
    dry_run: bool
    yes: bool
    timeout: float
    console: Console
    _before_a_reboot: str = field(default="", init=False)  # which many outcomes end in advising

    def run(self) -> int:
        if self.dry_run or not (self.yes or self.console.is_terminal):
            return self._only_plan()
        with _only_fix() as alone:
            outcome = self._repair() if alone else _stop("Another `gpudoctor fix` is running.")
        self.console.result(*outcome.lines, *wrap(self._before_a_reboot))
        return outcome.code

    def _only_plan(self) -> int:
        report, chosen = self._diagnose()
        plans = make_plans(HostState(report, None), chosen, self.consent)
        runs, refused = any(r.runs for r in plans), any(r.refusals for r in plans)
        outcome = FixResult(REPAIRED, []) if runs or refused else self._no_steps(report)
        script = as_script(report, plans, [*self._findings(report), *outcome.lines])
        self.console.result(*script.splitlines())
        self.console.tell(*as_text([plan for plan in plans if plan.refusals], ""))
        if refused:
            self.console.tell(*wrap(self._before_a_reboot))
        if runs and not self.dry_run:
            self.console.tell(f"There is no terminal to ask on. {UNCHANGED} Add --yes to go ahead.")
        return NOT_REPAIRED if refused or (runs and not self.dry_run) else outcome.code

    def _repair(self) -> FixResult:
        privilege = Privilege(may_ask=self.console.is_terminal)
        self.consent = replace(self.consent, can_confirm=not self.yes)
        report, chosen = self._diagnose()
        plans = make_plans(HostState(report, privilege), chosen, self.consent)
        shown = self._findings(report, planned=bool(plans) and chosen == smallest_repairs(report))
        shown += as_text(plans, "sudo " if privilege.needed else "")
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
        look, current = self._plan_again(chosen, privilege)
        if _saw_less(report, look):
            return _stop("The driver did not answer when the machine was looked at again.")
        if changes := _changes(agreed, current, look):
            return _stop(f"The machine has changed since the plan was made. {' '.join(changes)}")
        keys = {(plan.kind, plan.gpu) for plan in agreed}
        still_due = [r for r in current if (r.kind, r.gpu) in keys and r.steps]
        outcome = self._act(executor, still_due, report) if still_due else self._no_longer_due()
        if refused:
            return FixResult(
                NOT_REPAIRED, [*outcome.lines, *wrap(f"Refused: {list_text(refused)}.")]
            )
        return outcome

    def _findings(self, report: Report, planned: bool = False) -> list[str]:
        return findings_text(report, planned, mention_abandoned="kill-abandoned" not in self.asked)

    def _diagnose(self) -> tuple[Report, Chosen]:
        level: Level = "passive" if self._only_configures else "quick"
        report = run_check(self._request(level, nccl=False))
        self._before_a_reboot = before_a_reboot(report)
        chosen = {
            repair: tuple(dict.fromkeys(_gpu_index(repair, name, report) for name in names))
            for repair, names in self.asked.items()
        }
        return report, chosen or smallest_repairs(report)

    def _request(
        self, level: Level, nccl: bool | None = None, second_look: bool = False
    ) -> Request:
        request = Request(level, self.timeout, nccl=nccl, second_look=second_look)
        return replace(
            request, find_all_holders=True, finds_survivors="kill-abandoned" in self.asked
        )

    @property
    def _only_configures(self) -> bool:
        return bool(self.asked) and all(REPAIRS[name].only_configures for name in self.asked)

    def _no_steps(self, report: Report) -> FixResult:
        if self._only_configures:
            return FixResult(REPAIRED, [UNCHANGED])
        return left_alone(report)

    def _has_consent(self, plans: list[Plan]) -> bool:
        holders = {holder.pid: holder for plan in plans for holder in plan.unconfirmed}
        services = dict.fromkeys(name for plan in plans for name in plan.unconfirmed_services)
        return self.yes or (
            self.console.agrees()
            and all(map(self.console.lets_stop, services))
            and all(map(self.console.confirms, holders.values()))
        )

    def _plan_again(self, chosen: Chosen, privilege: Privilege | None) -> tuple[Report, list[Plan]]:
        report = run_check(self._request("passive", second_look=True))
        return report, make_plans(HostState(report, privilege), chosen, self.consent)

    def _no_longer_due(self) -> FixResult:
        report, _ = self._diagnose()
        outcome = self._no_steps(report)
        gone = wrap(f"What was planned is no longer needed. {UNCHANGED}")
        return FixResult(outcome.code, [*gone, *findings_text(report), *outcome.lines])

    def _act(self, executor: Executor, plans: list[Plan], before: Report) -> FixResult:
        outcome = FixResult(NOT_REPAIRED, [])
        with executor.guarded():
            executor.carry_out(plans)
            # Verified before the services return, or they would make the GPU too busy to test.
            if executor.interrupted and not executor.problems:
                executor.problems.append(
                    Problem(["Interrupted before it was verified. Run `gpudoctor check`."])
                )
            elif not executor.problems:
                self.console.tell("Checking again...", "")
                try:
                    outcome = self._verify(plans, before, executor)
                except Exception as error:  # what was changed must still be told
                    why = f"Done, but it could not be verified ({error!r})."
                    outcome = FixResult(UNVERIFIED, wrap(why))
        lines = what_changed(plans, executor)
        if executor.problems:
            return FixResult(NOT_REPAIRED, [*lines, *what_went_wrong(plans, executor)])
        return FixResult(outcome.code, [*lines, *outcome.lines])

    def _verify(self, plans: list[Plan], before: Report, executor: Executor) -> FixResult:
        to_prove = [plan for plan in plans if not REPAIRS[plan.kind].only_configures]
        if set_up := [plan.kind for plan in plans if plan not in to_prove]:
            _, left = self._plan_again(dict.fromkeys(set_up, ()), None)
            if any(plan.steps or plan.refusals for plan in left):
                return FixResult(NOT_REPAIRED, ["The set-up is still not complete."])
            if not to_prove:
                return FixResult(REPAIRED, [REPAIRS[set_up[0]].set_up])
        reloaded = any(REPAIRS[plan.kind].reloads_uvm for plan in plans)
        request = Request("quick", self.timeout, nccl=False, after_reload=reloaded)
        after, began = run_check(request), time.monotonic()
        if any(plan.waits_for_fabric for plan in plans) and _fabric_patience(after):
            self.console.tell("Waiting for the fabric...", "")
            while time.monotonic() - began < _fabric_patience(after) and not executor.interrupted:
                time.sleep(1)
                after = run_check(request)
        return verified(to_prove, before, after)


def _fabric_patience(report: Report) -> float:
    """In seconds. Before Hopper, a GPU does not say how far its registration has come."""
    fabrics = [fabric for gpu in report.evidence.gpus if (fabric := got(gpu.fabric))]
    if not any(found.id == "fabric-manager-down" for found in report.findings):
        return 0
    if any(fabric.is_registering for fabric in fabrics):
        return 300
    return 0 if any(fabric.is_finished for fabric in fabrics) else 30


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
        if not now and not REPAIRS[earlier[0].kind].is_needless(earlier[0], look):
            changes.append(f"This can no longer be planned: {earlier[0].title}.")
        known = [step for plan in earlier for step in plan.steps]
        for plan in now:
            changes += plan.refusals
            changes += [f"It would now: {step.title}." for step in plan.steps if step not in known]
    return changes


def _gpu_index(option: str, name: str, report: Report) -> int:
    gpus = report.evidence.gpus
    if name.isdecimal() and (not gpus or any(gpu.index == int(name) for gpu in gpus)):
        return int(name)
    target = find_by_id(name, gpus)
    if target is None or target.instance:
        here = list_text(gpu.index for gpu in gpus) or "none"
        raise UsageError(f"--{option}: {name} does not name one whole GPU; GPUs here: {here}")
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
