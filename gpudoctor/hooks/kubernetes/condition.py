"""Keeping the node's condition and events up to date, with as few writes as will do."""

import re

from gpudoctor.hooks.kubernetes.cluster import Condition, OwnNode, condition_of, now
from gpudoctor.hooks.service.decision import Decision
from gpudoctor.hooks.service.reasons import MARK
from gpudoctor.text.terminal import escape_control

_HEARTBEAT = 600  # seconds
_LONGEST_MESSAGE = 1000  # an event holds 1,024 characters
_FINE = Condition("False", "NoFaultFound", "gpudoctor has found no fault.")


def publish(own: OwnNode, decision: Decision, line: str) -> None:
    """`line` is what the log says of the decision."""
    wanted, old = _condition(decision), condition_of(own.node)
    was = Condition(old.status, old.reason or "", old.message or "") if old else None
    is_news = was is None or _gist(was) != _gist(wanted)
    beat = old and old.lastHeartbeatTime
    if is_news or not beat or abs((now() - beat).total_seconds()) >= _HEARTBEAT:
        own.set_condition(wanted)
    if is_news and line:
        reason = "CapReached" if decision.step == "over-cap" else wanted.reason
        own.add_event(reason, _message(line), is_bad=wanted != _FINE)


def _condition(decision: Decision) -> Condition:
    step, reason, why, _ = decision
    if step == "unsure":
        return Condition("Unknown", "CouldNotTell", _message(why))
    if step in ("leave", "put-back") or reason is None:
        return _FINE
    name = re.sub(r"[^A-Za-z0-9]", "", reason.fault.title())
    return Condition("True", name, _message(f"{reason}. {why}"))


def _message(text: str) -> str:
    return escape_control(text.strip())[:_LONGEST_MESSAGE]


def _gist(condition: Condition) -> tuple[str, ...]:
    """A size or a time that differs from look to look is no news. A GPU's number is."""
    head, _, rest = condition.message.rpartition(MARK)
    return condition.status, condition.reason, head, re.sub(r"[\d.,]+", "", rest)
