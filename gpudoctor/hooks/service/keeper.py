"""One round on any scheduler: ask it about the node, decide, test if that is due, and tell it."""

import os
import time
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpudoctor.checker import run_check
from gpudoctor.hooks.service.cures import Test, why_not_passed
from gpudoctor.hooks.service.decision import (
    Decision,
    Place,
    after_test,
    decide,
    note_return,
    take_note,
)
from gpudoctor.hooks.service.notebook import Notebook, say
from gpudoctor.hooks.service.reasons import Reason
from gpudoctor.model.report import Report
from gpudoctor.model.request import Request
from gpudoctor.settings.request import build_request
from gpudoctor.system.state import NODE_HISTORY, STATE_FOLDER

_SHORTEST_TEST = 5.0  # seconds


class Answer(NamedTuple):
    """To whether the node may leave service."""

    refusal: str = ""
    wait: float = 0.0  # seconds. If each node of a large cluster asked each round, it would suffer.


def over_the_cap(limit: int, wait: float) -> Answer:
    return Answer(f"The cap of {limit} is reached; --max-nodes changes it.", wait)


class Words(NamedTuple):
    """A scheduler's own, for the log."""

    take_out: str
    took_out: str
    put_back: str
    has_put_back: str


class Scheduler(Protocol):
    words: Words
    acts: bool  # False where a node is only marked, and stays in service

    def place(self, look: Report) -> Place:
        """Asked anew each time."""

    def objection(self, look: Report, most_gpus: int) -> Reason | None: ...

    def take_out(self, reason: Reason, dry_run: bool) -> Answer:
        """It keeps to the cap, however many nodes ask at once."""

    def reword(self, reason: Reason) -> None: ...

    def put_back(self) -> None: ...

    def bystanders(self, look: Report, reason: Reason) -> str:
        """Sentences on whose work the fault touches."""


def look_request(policy: str | None, history: str | None) -> Request:
    """A hook puts nodes back by itself, so it keeps a history, which knows a repeat offender."""
    look = build_request(level="passive", nccl=False, lenient=True, policy=policy, history=history)
    if history is None and look.history is None and os.access(STATE_FOLDER, os.W_OK):
        look.history = NODE_HISTORY
    return look


class Keeper:
    def __init__(self, scheduler: Scheduler, notebook: Notebook, dry_run: bool) -> None:
        self._scheduler, self._notebook, self._dry_run = scheduler, notebook, dry_run
        self.last_test: Report | None = None

    def round(self, look: Report, until: float) -> Decision:
        """A test must end by `until`."""
        scheduler, place = self._scheduler, self._scheduler.place(look)
        with self._notebook.notes() as notes:
            take_note(notes, look, place)
        objection = scheduler.objection(look, notes.most_gpus)
        with self._notebook.notes() as notes:
            decision = decide(look, place, notes, objection)
        if decision.test and not self._dry_run:
            self.last_test = test = _run(decision.test, look.evidence.request, until)
            now = scheduler.place(look)
            if (now.held, now.is_out) != (place.held, True):  # a person has stepped in meanwhile
                return self.round(look, until)
            with self._notebook.notes() as notes:
                decision = after_test(test, place, notes)
        decision = self._carry_out(decision, place)
        if decision.reason and decision.step != "put-back":
            others = scheduler.bystanders(look, decision.reason)
            decision = decision._replace(why=f"{decision.why} {others}".strip())
        self.tell(decision)
        return decision

    def take_out(self, decision: Decision) -> Decision:
        assert decision.reason
        with self._notebook.notes() as notes:
            is_too_soon = time.monotonic() < notes.ask_again_at
        if not (is_too_soon and (notes.refusal or self._dry_run)):
            answer = self._scheduler.take_out(decision.reason, self._dry_run)
            with self._notebook.notes() as notes:
                notes.refusal, notes.ask_again_at = answer.refusal, time.monotonic() + answer.wait
                if self._scheduler.acts and not (answer.refusal or self._dry_run):
                    notes.held_at = time.monotonic()
        if notes.refusal:
            return Decision("over-cap", decision.reason, f"{notes.refusal} {decision.why}".strip())
        return decision

    def _carry_out(self, decision: Decision, place: Place) -> Decision:
        reason = decision.reason
        if decision.step == "take-out":
            return self.take_out(decision)
        if self._dry_run or reason is None:
            return decision
        if decision.step == "put-back":
            self._scheduler.put_back()
            with self._notebook.notes() as notes:
                note_return(notes, reason, time.monotonic())
        elif place.is_out and reason != place.held:
            self._scheduler.reword(reason)
        return decision

    def tell(self, decision: Decision) -> None:
        line = self.line(decision)
        with self._notebook.notes() as notes:
            is_news, notes.said = line != notes.said, line
        if line and (is_news or decision.step == "over-cap" or self._dry_run):
            say(line)

    def line(self, decision: Decision) -> str:
        words, (step, reason, why, test) = self._scheduler.words, decision
        if self._dry_run:
            words = words._replace(
                took_out=f"would {words.take_out}", has_put_back=f"would {words.put_back}"
            )
        return {
            "unsure": f"could not tell, so nothing is done: {why}",
            "take-out": f"{words.took_out}: {reason}. {why}",
            "over-cap": f"THIS NODE HAS A FAULT, AND STAYS IN SERVICE: {reason}. {why}",
            "hold": f"held: {reason}. {why}",
            "test": f"would run the {test and test.level} test, and {words.put_back} if it passed.",
            "put-back": f"{words.has_put_back} after {reason}. {why}",
        }.get(step, "").strip()


def _run(test: Test, look: Request, until: float) -> Report:
    request = replace(look, level=test.level, nccl=test.nccl, duration=test.duration)
    for _ in range(test.passes):
        request.timeout = max(_SHORTEST_TEST, until - time.monotonic())
        report = run_check(replace(request))
        if why_not_passed(report) or until - time.monotonic() < 3 * report.evidence.seconds:
            break
    return report
