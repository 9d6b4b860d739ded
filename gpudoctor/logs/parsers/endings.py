"""How a job ended: its errors in the order that they came, or else its last line."""

import re
from itertools import islice

from gpudoctor.catalog.matching import progress_hits
from gpudoctor.logs.failures import exceptions, exits, shapes
from gpudoctor.logs.failures.advice import advice_near
from gpudoctor.logs.failures.bursts import Bursts, Error
from gpudoctor.logs.failures.shapes import Shape
from gpudoctor.logs.failures.shutdown import SHUTDOWN_SIGNS, Shutdown
from gpudoctor.logs.failures.speakers import speaker_of
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.model.logs import Ending
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote
from gpudoctor.text.signs import Mark

_MARKS = tuple(map(Mark, shapes.MARKS))
# On the line after an error, this makes it no more than a warning.
_DOES_WITHOUT = r"(?i)\bcontinu(?:e|ing) without"
_AROUND = 8  # lines
_ENDED = (
    r"(?i)finish|complet|\bdone\b|success|\bexit|passed|\bPASS\b|\bOK\b|shut ?down|bus bandwidth"
    r"|stopped|saved|works well|\btotal time|elapsed"
)
_LAST_LINES, _MOST_BYSTANDERS = 4, 8


class Endings(Parser):
    signs, reads_listings = (*_MARKS, *exits.SIGNS, *SHUTDOWN_SIGNS), False

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self._job, self._strangers, self._warnings = Bursts(), Bursts(), Bursts()
        self._bystanders: dict[str, None] = {}
        self._shutdown = Shutdown()
        self._last_lines: list[Quote] = []

    def read(self, chunk: LogChunk) -> None:
        errors, frames = self._errors(chunk)
        shutdowns = _own_rows(chunk, SHUTDOWN_SIGNS)
        may_forget = self._has_remarks or any(one.shape.doubt != "none" for one in errors.values())
        progress = {hit.row for hit in progress_hits(chunk)} if may_forget else set()
        for row in sorted({*errors, *frames, *shutdowns, *progress}):
            # Lines are counted on through the files, since a log may have been split anywhere.
            line = self.found.text.lines + chunk.numbers[row]
            if row in errors:
                self._add(chunk, row, line, errors[row])
            elif row in frames:
                if burst := self._job.at(line):
                    burst.end = line
                    burst.add_frame(frames[row])
            elif row in shutdowns:
                if self._shutdown.note((quote := chunk.quote(row)).text, line, self._job):
                    self.found.messages.add("at-work", quote)
            else:
                self._job.forget_remarks()
                self._warnings.forget_remarks()
        self.found.messages.others_await = self._has_remarks
        filled = (row for row in reversed(chunk.owned) if chunk.lines[row].strip())
        last = [chunk.quote(row) for row in islice(filled, _LAST_LINES)]
        self._last_lines = [*last, *self._last_lines][:_LAST_LINES]

    @property
    def _has_remarks(self) -> bool:
        return self._job.has_remarks or self._warnings.has_remarks

    def _errors(self, chunk: LogChunk) -> tuple[dict[int, Error], dict[int, str]]:
        """By row, the errors and the paths in tracebacks."""
        errors, frames, raised = dict[int, Error](), dict[int, str](), dict[int, str]()
        rows = _own_rows(chunk, _MARKS)
        for row in chunk.rows_with([Mark(", line ")]):
            if frame := exceptions.FRAME.match(chunk.lines[row]):
                if chunk.owns(row):
                    frames[row] = frame["path"]
                raised.update(filter(None, [exceptions.raised_below(chunk.lines, row)]))
        for row in (rows | set(filter(chunk.owns, raised))) - frames.keys():
            shape = shapes.shape_of(chunk.lines[row][:1000], chunk.raw[row][:1000], raised.get(row))
            if shape and self._counts(chunk, row, shape):
                errors[row] = _error(chunk, row, shape)
        for row, ending in exits.told_by_launchers(chunk):
            # "Error: x failed: exit status 1" says more than its status does.
            earlier = errors[row].ending.kind if row in errors else None
            says_more = ending.kind == "exit" and earlier and _says_more(chunk.lines[row])
            if not (says_more or (earlier == "cancelled" and ending.kind == "stopped")):
                errors[row] = Error(ending, Shape(ending.kind), chunk.raw[row][:1000])
        return errors, frames

    def _counts(self, chunk: LogChunk, row: int, shape: Shape) -> bool:
        if shape.kind == "error" and row in self.found.messages.mild_rows:
            return False
        is_pythons = shape.is_a_herald or (shape.name and not shape.name.startswith("SIG"))
        return not (is_pythons and exceptions.is_ignored(chunk.lines, row))

    def _add(self, chunk: LogChunk, row: int, line: int, error: Error) -> None:
        kind, speaker = error.ending.kind, speaker_of(chunk.lines[row][:400], chunk.raw[row])
        # NVIDIA's report runs many tools that need not be there, and is of no job.
        if kind != "crash" and self.found.messages.has("bug-report", chunk.source):
            return
        if speaker.role == "kernel" and kind == "error":
            return  # the kernel's own lines have their parser
        if error.shape.doubt == "warning":
            self._warnings.add(line, error)
            return
        if self._shutdown.is_under_way(line) and kind == "stopped":
            return
        is_certain = error.shape.doubt == "none"
        if speaker.name and is_certain and len(self._bystanders) < _MOST_BYSTANDERS:
            self._bystanders[speaker.name] = None
        if speaker.role == "system":
            return
        self.found.failures += is_certain
        burst = (self._strangers if speaker.role == "stranger" else self._job).add(line, error)
        if error is (burst.first or burst.opening):
            burst.around = " ".join(
                one[:300] for one in chunk.lines[max(0, row - _AROUND) : row + _AROUND]
            )
        if burst.advice is None and error in (burst.first, burst.last):
            burst.advice = advice_near(chunk, row, self.found.messages.mild_rows)

    def end_of_file(self) -> None:
        last, self._last_lines = self._last_lines, []
        if last and self.found.messages.has("at-work", last[0].source):
            has_ended = any(re.search(_ENDED, quote.text) for quote in last)
            self.found.text.last_line = None if has_ended else last[0]

    def finish(self) -> None:
        found, text, bursts = self.found, self.found.text, self._job
        for own in (self._job, self._strangers, self._warnings):
            own.close()
        # The kernel's lines show that this is a whole machine's journal, and not one service's.
        journals = {line.quote.source for line in got(found.host.kernel_log) or [] if line.quote}
        sources = {ending.quote.source for ending in self._strangers.kinds.values()}
        if not bursts.telling and sources - journals:
            bursts = self._strangers
        else:
            text.bystanders = list(self._bystanders)
        has_more = found.gpu_finds or ("at-work", "") in found.messages.found
        bursts = bursts if bursts.telling else self._warnings
        if has_more and bursts.telling and bursts.telling.only_complaints:
            text.complaint = bursts.telling.failure().first.quote
            return
        text.endings = list(bursts.kinds.values())
        text.failure = bursts.telling.failure() if bursts.telling else None


def _own_rows(chunk: LogChunk, signs: tuple[str, ...]) -> set[int]:
    return set(filter(chunk.owns, chunk.rows_with(signs)))


def _error(chunk: LogChunk, row: int, shape: Shape) -> Error:
    """A line that ends in a colon has its message on the next."""
    if shape.kind == "error" and re.search(_DOES_WITHOUT, " ".join(chunk.lines[row + 1 : row + 2])):
        shape = shape._replace(doubt="warning")
    goes_on = chunk.lines[row].rstrip().endswith(":") and row + 1 < len(chunk.lines)
    if goes_on and exceptions.TRACEBACK.search(f"{chunk.lines[row]} {chunk.lines[row + 1]}"):
        goes_on = False
    ending = Ending(shape.kind, chunk.quote(row, row + goes_on, around="error"), shape.name)
    ending.rank = None if shape.name.startswith("SIG") else chunk.rank(row)  # a shell has no rank
    words = " ".join(chunk.raw[one][:1000] for one in range(row, row + 1 + goes_on))
    return Error(ending, shape._replace(is_a_herald=shape.is_a_herald and not goes_on), words)


def _says_more(line: str) -> bool:
    return bool(
        re.search(r"(?i)(?:exit|return)\w* (?:with )?(?:code|status).{0,8}[,:] .{30}", line)
    )
