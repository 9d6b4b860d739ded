"""The decision itself. It reads no clock and no file, and changes nothing but the notes."""

from dataclasses import field, replace
from typing import Literal, NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.hooks.service.cures import (
    Test,
    doubt_in,
    first_error,
    out_of_sight,
    test_after,
    user_of_a_gpu,
    why_not_passed,
)
from gpudoctor.hooks.service.reasons import BY_HAND, Reason, drains, reason_for
from gpudoctor.model.readings import got
from gpudoctor.model.record import record
from gpudoctor.model.report import Finding, Report
from gpudoctor.text.units import DAY

Step = Literal["pass-over", "leave", "unsure", "take-out", "over-cap", "hold", "test", "put-back"]
_LEAST_CAP = 2
_MOST_CLEAN_LOOKS, _LONGEST_REST = 64, 60  # rounds


class Place(NamedTuple):
    """What the scheduler says of the node."""

    held: Reason | None = None  # what we have told it
    is_out: bool = False  # of service, for that reason. Kubernetes may have only the condition.
    is_anothers: bool = False  # someone else has drained it, or it has none of NVIDIA's GPUs
    in_use: str = ""  # who has a GPU, or why that is not known
    unseen: str = ""  # what the hook cannot look at
    excused: tuple[str, ...] = ()  # faults that may be only those of the hook's own container
    longest_load: float = 0.0  # seconds


class Decision(NamedTuple):
    step: Step
    reason: Reason | None = None
    why: str = ""  # in whole sentences
    test: Test | None = None


@record
class Notes:
    """What one round leaves for the next. Its times are by the kernel log's clock."""

    boot: str = ""
    most_gpus: int = 0
    held_at: float | None = None  # when a round last left the node out of service
    seen_until: float | None = None  # a person has dealt with the kernel's lines up to then
    returns: dict[str, list[float]] = field(default_factory=dict)  # by fault
    clean_looks: int = 0
    failed_tests: int = 0
    rest: int = 0  # rounds until the next test
    last_failure: str = ""
    refusal: str = ""
    ask_again_at: float = 0.0
    said: str = ""


def cap(gpu_nodes: int) -> int:
    return max(_LEAST_CAP, gpu_nodes // 10)


def gpus_present(look: Report) -> int:
    """A card that has been handed to a virtual machine is not lost."""
    cards = got(look.evidence.host.pci) or []
    return len(look.gpus) + len(cards) - len(Context(look.evidence).cards)


def take_note(notes: Notes, look: Report, place: Place) -> None:
    if notes.boot != look.evidence.host.boot:
        was_out, most_gpus = notes.held_at is not None, notes.most_gpus
        vars(notes).update(vars(Notes(look.evidence.host.boot)))
        if was_out:  # a card that is lost leaves no other trace after a reboot
            notes.held_at, notes.most_gpus = -DAY, most_gpus
    if place.is_out:
        notes.held_at = look.evidence.began
    elif notes.held_at is not None and not place.is_anothers:  # a person has put it back as it is
        notes.seen_until, notes.held_at, notes.most_gpus = notes.held_at, None, 0
        notes.failed_tests = notes.rest = 0
    notes.most_gpus = max(notes.most_gpus, gpus_present(look))


def without_lines_before(report: Report, moment: float | None) -> Report:
    host = report.evidence.host
    lines = got(host.kernel_log) or []
    recent = [one for one in lines if moment is None or one.age < report.evidence.began - moment]
    if len(recent) == len(lines):
        return report
    return diagnose(replace(report.evidence, host=replace(host, kernel_log=recent)))


def decide(look: Report, place: Place, notes: Notes, objection: Reason | None = None) -> Decision:
    """An `objection` is a fault that only the scheduler's own records show."""
    if place.is_anothers:
        return Decision("pass-over")
    look = without_lines_before(look, notes.seen_until)
    found = _faults(look, place)
    # Once the node is out, a failed test is no obstacle, but a reason to test again.
    faults = [_against(one) for one in found if not (one.standing and place.is_out)]
    faults += [Decision("take-out", objection)] if objection else []
    if faults:
        notes.clean_looks = 0
        return _most_fitting(faults, place)
    if not place.is_out and (doubt := _doubt(look) or place.unseen):
        return Decision("unsure", why=doubt)
    if place.held is None:
        return Decision("leave")
    return _toward_service(look, place, place.held, notes)


def after_test(test: Report, place: Place, notes: Notes) -> Decision:
    test = without_lines_before(test, notes.seen_until)
    if why := why_not_passed(test):
        notes.failed_tests += 1
        notes.rest = min(notes.failed_tests // 3, _LONGEST_REST)
        notes.last_failure = f"It did not pass its test. {why}"
        found = map(reason_for, _faults(test, place))
        return Decision("hold", next(found, place.held), notes.last_failure)
    return Decision("put-back", place.held, f"It passed the {test.level} test.")


def note_return(notes: Notes, reason: Reason, now: float) -> None:
    notes.returns[reason.fault] = [*_recent_returns(notes, reason, now), now]
    notes.held_at, notes.clean_looks, notes.failed_tests, notes.rest = None, 0, 0, 0


def _faults(report: Report, place: Place) -> list[Finding]:
    excused: set[str] = set()
    for found in report.findings:  # a cause comes before its symptoms
        if found.id in place.excused or found.caused_by in excused:
            excused.add(found.key)
    return [found for found in report.findings if drains(found) and found.key not in excused]


def _against(found: Finding) -> Decision:
    return Decision("take-out", reason_for(found), f"{found.summary} Action: {found.action}.")


def _most_fitting(faults: list[Decision], place: Place) -> Decision:
    """The reason stays as it is for as long as it holds."""
    held = place.held
    step: Step = "hold" if place.is_out else "take-out"
    same = (one for one in faults if held and one.reason and one.reason.is_about(held))
    if fault := next(same, None):
        return fault._replace(step=step, reason=held)
    if held and held.fault in BY_HAND and place.is_out:
        return Decision("hold", held, "A person must put it back.")
    return faults[0]._replace(step=step)


def _doubt(look: Report) -> str:
    fresh = (one for one in look.causes if not (one.of_the_job or one.standing))
    return first_error(fresh) or doubt_in(look)


def _toward_service(look: Report, place: Place, held: Reason, notes: Notes) -> Decision:
    """No look shows the fault any more."""
    if place.is_out and (obstacle := _obstacle(look, place, held, notes)):
        notes.clean_looks = 0
        return Decision("hold", held, obstacle)
    notes.clean_looks += 1
    returns = len(_recent_returns(notes, held, look.evidence.began))
    if notes.clean_looks < min(4 ** max(0, returns - 1), _MOST_CLEAN_LOOKS):
        return Decision("hold", held, "The fault keeps coming back, so it must stay away longer.")
    if not place.is_out:
        return Decision("put-back", held, "The fault has gone.")
    if user := place.in_use or user_of_a_gpu(look):
        return Decision("hold", held, f"It will be tested once its GPUs are idle: {user}.")
    test = test_after(held, look)
    if test.duration > place.longest_load:
        command = f"gpudoctor check --level stress --duration {test.duration:g}s"
        return Decision("hold", held, f"Its test is too long for the hook. Run `{command}` there.")
    if notes.rest > 0:
        notes.rest -= 1
        return Decision("hold", held, notes.last_failure)
    return Decision("test", held, test=test)


def _obstacle(look: Report, place: Place, held: Reason, notes: Notes) -> str:
    if held.fault in BY_HAND:
        return "A person must put it back."
    if (present := gpus_present(look)) < notes.most_gpus:
        return f"It has {present} of the {notes.most_gpus} GPUs that it had."
    excused = (one for one in look.causes if one.id in place.excused and not one.standing)
    return first_error(excused) or place.unseen or doubt_in(look) or out_of_sight(held, look)


def _recent_returns(notes: Notes, reason: Reason, now: float) -> list[float]:
    return [moment for moment in notes.returns.get(reason.fault, []) if now - moment < DAY]
