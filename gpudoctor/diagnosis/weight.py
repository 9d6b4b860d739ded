"""What a logged event weighs: the one place, for Xids and messages, live, saved or pasted."""

from typing import Literal, NamedTuple

from gpudoctor.catalog.weights import SERIOUS, Weight
from gpudoctor.model.report import Confidence, Severity
from gpudoctor.text.units import DAY, HOUR

# What the rest of the evidence says of the GPU that an event is about.
State = Literal["absent", "failing", "untested", "recovered"]


class Gravity(NamedTuple):
    severity: Severity
    confidence: Confidence = "likely"


def weigh(weight: Weight, age: float | None, state: State) -> Gravity | None:
    """None if it is no finding. `age` is None if pasted, and negative if during the check."""
    if weight == "silent":
        return None
    if age is None:
        return _pasted(weight, state)
    if weight in SERIOUS:
        return _serious(age, state)
    if weight == "startup":
        return Gravity("error") if state == "absent" else None
    if weight == "fatal" or age > (3 * DAY if weight == "wear" else DAY):
        return None
    if weight in ("note", "routine", "application") or age > DAY:
        return Gravity("info")
    return Gravity("warning")


def _pasted(weight: Weight, state: State) -> Gravity:
    """A pasted event counts whatever its age. A test that passed only makes it less certain."""
    if weight == "note":
        return Gravity("info")
    if weight in ("routine", "glitch", "wear"):
        return Gravity("warning")
    if weight in ("application", "job") or (state == "recovered" and weight != "fatal"):
        return Gravity("error")
    return Gravity("error", "confirmed")


def _serious(age: float, state: State) -> Gravity | None:
    """The log outlives a reset, so the GPU's present state counts for more than an old line."""
    if age < 0 or state == "failing":
        return Gravity("error", "confirmed")
    if state == "absent" or (state == "untested" and age <= HOUR):
        return Gravity("error")
    if age <= DAY:
        return Gravity("warning")
    return Gravity("info") if age <= 3 * DAY else None
