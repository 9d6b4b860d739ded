"""Reading what the tests of each execution unit found."""

from collections import defaultdict
from collections.abc import Iterable

from gpudoctor.catalog.units import CHIP_WIDE, unit_text
from gpudoctor.model.results import UnitResult
from gpudoctor.text.units import list_text, plural

_MOST_NAMED = 8


def places(found: Iterable[tuple[str, Iterable[int]]]) -> list[str]:
    """From units and their multiprocessors, phrases like "the bf16 tensor cores of SM 77"."""
    alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, sms in found:
        if ran := tuple(sm for sm in sms if sm >= 0):
            alike[() if name in CHIP_WIDE else ran].append(unit_text(name))
    return [
        f"the {list_text(dict.fromkeys(units))}" + (f" of {_multiprocessors(sms)}" if sms else "")
        for sms, units in alike.items()
    ]


def wrong_answers(units: list[UnitResult]) -> list[str]:
    lines = [
        f"Wrong answers came from {place}." for place in places((u.name, u.wrong) for u in units)
    ]
    if silent := [unit_text(unit.name) for unit in units if -1 in unit.wrong]:
        lines.append(f"Work for the {list_text(silent)} left no answer at all.")
    return lines


def slips(units: list[UnitResult]) -> list[str]:
    """Wrong answers that did not come again."""
    found = places((unit.name, unit.wrong_once) for unit in units)
    found += [f"the {unit_text(unit.name)}" for unit in units if unit.wrong_once == [-1]]
    return [f"One wrong answer came from {place}, and did not come again." for place in found]


def unreached(units: list[UnitResult], multiprocessors: int) -> str | None:
    for unit in units:
        if not unit.not_run and unit.reached < multiprocessors:
            missed = multiprocessors - unit.reached
            return f"{missed} multiprocessors got no work for their {unit_text(unit.name)}"
    return None


def _multiprocessors(sms: tuple[int, ...]) -> str:
    if len(sms) > _MOST_NAMED:
        return f"{len(sms)} SMs"
    return f"{plural('SM', len(sms))} {list_text(sms)}"
