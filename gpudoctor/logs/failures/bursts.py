"""Errors come in bursts. The last one ended the job, and its first error says most."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpudoctor.catalog.layers import layer_of
from gpudoctor.logs.failures.shapes import Doubt, Shape
from gpudoctor.model.logs import Ending, EndingKind, Failure, Layer
from gpudoctor.text.quote import Quote

GAP = 25  # lines without an error or a frame, after which a burst has ended
_OWN = ("bug", "exception", "fatal", "error")  # the other kinds say that it failed, but not why
_FIRST_COUNTS = ("bug", "fatal", "killed", "crash", "stopped")
_MOST_CLUES, _LINES_TO_A_SIGNAL, _LINES_TO_A_COMPLAINT = 6, 200, 4
# A full /dev/shm gives SIGBUS, and a build for another processor gives SIGILL.
_LAYER_OF_A_SIGNAL: dict[str, Layer] = {"SIGBUS": "host", "SIGILL": "package"}


class Error(NamedTuple):
    ending: Ending
    shape: Shape
    words: str  # its whole line with its prefix, and the next


@dataclass
class Burst:
    end: int  # its last line, counted through all the files
    kinds: dict[EndingKind, Ending] = field(default_factory=dict)
    opening: Error | None = None  # its first line that is more than a herald
    first: Error | None = None  # the first that says why
    last: Error | None = None  # the last exception or abort, or else what came last
    advice: Quote | None = None
    paths: list[str] = field(default_factory=list)  # of the innermost frames
    words: list[str] = field(default_factory=list)  # of its first errors
    around: str = ""  # the lines beside the one that is quoted
    doubts: set[Doubt] = field(default_factory=set)

    def add(self, error: Error) -> None:
        ending, says_why = error.ending, error.shape.kind in _OWN and not error.shape.is_a_herald
        earlier_layer = layer_of(self.first.words) if self.first and ending.kind == "bug" else None
        if earlier_layer in ("driver", "media"):
            ending.kind = "exception"  # the script only tripped over what had failed before it
        if len(self.words) < _MOST_CLUES:
            self.words.append(error.words)
        if self.opening is None or self.opening.shape.is_a_herald:
            self.opening = error
        # What is logged while a job is torn down is not why it ended.
        is_torn_down = ending.kind == "error" and "cancelled" in self.kinds
        is_an_afterword = is_torn_down or (error.shape.doubt != "none" and "exit" in self.kinds)
        if says_why and not is_an_afterword and self._may_be_first(error):
            self.first = error
        elif not error.shape.is_a_herald and _weight(error) >= _weight(self.last):
            self.last = error
        self.doubts.add(error.shape.doubt)
        _keep(self.kinds, ending)

    def _may_be_first(self, error: Error) -> bool:
        """A mere complaint stays first only where an error comes right after it."""
        if self.first is None:
            return True
        distance = error.ending.quote.line - self.first.ending.quote.line
        is_later = not 0 <= distance <= _LINES_TO_A_COMPLAINT
        return self.only_complaints and error.shape.doubt != "complaint" and is_later

    def add_frame(self, path: str) -> None:
        if not {"bug", "exception"} & self.kinds.keys():
            self.paths = [path, *self.paths[: _MOST_CLUES - 1]]

    @property
    def only_remarks(self) -> bool:
        return "none" not in self.doubts

    @property
    def only_complaints(self) -> bool:
        return not self.doubts & {"none", "remark"}

    @property
    def was_cut_off(self) -> bool:
        return bool(self.kinds.keys() & {"killed", "crash", "cancelled"})

    @property
    def weight(self) -> int:
        """A burst takes the place of an earlier one unless it weighs less."""
        if self.only_remarks:
            return -self.only_complaints
        if self.first is None:
            return 1
        return 2 if self.kinds.keys() == {"error"} else 3

    def is_the_reason_for(self, later: "Burst") -> bool:
        """Whether a later burst only passes this error on, as a launcher or a build does."""
        if self.first is None or later.first or self.only_complaints:
            return False
        is_close = later.end - self.end <= _LINES_TO_A_SIGNAL
        return is_close or not (later.was_cut_off or self.only_remarks)

    def failure(self) -> Failure:
        last = self.last if self.last and self.last.shape.kind != "exit" else None
        first = self.first or last or self.opening
        assert first
        says_more = last and last.ending.quote.text != first.ending.quote.text
        led_to = last.ending if last and says_more else None
        return Failure(first.ending, led_to, self.advice, self._layer(first))

    def _layer(self, first: Error) -> Layer | None:
        """The layer of the nearest clue that points to one."""
        if first.ending.kind == "bug":  # a library's frames only show where it was noticed
            own = layer_of(first.words)
            return own if own in ("package", "host", "build") else "script"
        clues = [first.words, (self.last or first).words, *self.words, *self.paths]
        nearby = layer_of(self.around, vaguely=False)
        layers = (
            *(layer_of(clue, vaguely=False) for clue in clues),
            _LAYER_OF_A_SIGNAL.get(first.ending.name),
            nearby if first.ending.kind == "crash" else None,
            *map(layer_of, clues),
            nearby,
        )
        return next(filter(None, layers), None)


def _weight(error: Error | None) -> int:
    """How much it adds as a burst's last line."""
    if error is None or error.shape.doubt != "none":
        return 0
    kind = error.shape.kind
    if kind == "exit":
        return 1
    if kind == "error":
        return 2
    return 4 if kind in _OWN else 3


def _keep(kinds: dict[EndingKind, Ending], ending: Ending) -> None:
    earlier = kinds.get(ending.kind)
    if earlier is None or ending.kind not in _FIRST_COUNTS:
        kinds[ending.kind] = ending
    elif ending.rank is not None and ending.kind in ("killed", "crash"):
        earlier.rank = ending.rank


class Bursts:
    """The bursts of one speaker: the job, or the other services in a journal."""

    def __init__(self) -> None:
        self.kinds: dict[EndingKind, Ending] = {}
        self.telling: Burst | None = None
        self.open: Burst | None = None

    def at(self, line: int) -> Burst | None:
        """The burst that this line would be part of."""
        if self.open and line - self.open.end > GAP:
            self.close()
        return self.open

    def add(self, line: int, error: Error) -> Burst:
        burst = self.open = self.at(line) or Burst(line)
        burst.end = line
        burst.add(error)
        return burst

    def close(self) -> None:
        burst, self.open = self.open, None
        if burst is None:
            return
        for ending in burst.kinds.values():
            _keep(self.kinds, ending)
        earlier = self.telling
        if earlier and earlier.is_the_reason_for(burst):
            earlier.doubts |= burst.doubts
            earlier.kinds |= burst.kinds
            earlier.last = max(earlier.last, burst.last, key=_weight)
        elif earlier is None or not burst.first or burst.weight >= earlier.weight:
            self.telling = burst

    @property
    def has_remarks(self) -> bool:
        return any(burst and burst.only_remarks for burst in (self.open, self.telling))

    def forget_remarks(self) -> None:
        if self.open and self.open.only_remarks:
            self.open = None
        if self.telling and self.telling.only_remarks:
            self.telling, self.kinds = None, {}
