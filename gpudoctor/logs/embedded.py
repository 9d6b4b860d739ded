"""Taking saved reports out of a stream of text, such as a CI job's log."""

import re
from collections.abc import Iterable, Iterator

from gpudoctor.model.errors import UsageError
from gpudoctor.report.load import LARGEST_REPORT
from gpudoctor.text.chunk import as_printed

_OPENING = re.compile(r'\s*\{\s*(?:"|$)')
_JSON_LINE = re.compile(r'\s*(?:["{}\]]|\[$|(?:-?\d[\d.e+-]*|null|true|false),?$)')
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_KEYS = ('"schema_version"', '"collected_by"')  # one is among the first, as written or sorted
_MOST_LINES_TO_A_KEY = 64
_SIGN = re.compile(rb"schema_version|collected_by")
_LOOK_BACK = 4 << 10  # the opening brace comes a few lines before the first sign


class ReportFinder:
    def __init__(self) -> None:
        self.reports: list[str] = []  # the last may be cut short
        self._saved: list[bytes] = []  # every line since a JSON object began
        self._json: dict[int, str] = {}  # those that are part of it, by their place in `_saved`
        self._depth = self._size = 0
        self._has_key = False
        self._at_start = True  # nothing but that object has come

    def without_reports(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same text, with a report's lines emptied so that the others keep their numbers."""
        rest = b""
        for chunk in chunks:
            data = rest + chunk
            if self._saved or _may_hold_a_report(data):
                end = data.rfind(b"\n") + 1
                if len(data) - end > LARGEST_REPORT:
                    raise UsageError("it is far too large to be a report")
                yield self._search(data[:end])
            else:
                end = max(_somewhat_before(data, len(data)), len(data) - 4 * _LOOK_BACK)
                self._at_start &= not end
                yield data[:end]
            rest = data[end:]
        yield self._search(rest) + self._close()

    def _search(self, data: bytes) -> bytes:
        """Line by line, which is slow, and so only from just before each sign of a report."""
        kept, position, sign = [], 0, -1
        if self._at_start and data.lstrip().startswith(b"{"):  # its keys may be in any order
            sign = data.index(b"{")
        while position < len(data):
            if not self._saved and position > sign:
                found = _SIGN.search(data, position)
                sign = found.start() if found else len(data)
                start = max(position, _somewhat_before(data, sign))
                kept.append(data[position:start])
                self._at_start &= start == position
                position = start
            end = data.find(b"\n", position) + 1 or len(data)
            kept.append(self._take(data[position:end]))
            position = end
        return b"".join(kept)

    def _take(self, line: bytes) -> bytes:
        """Returns the lines that are settled now."""
        text, settled = as_printed(line.decode(errors="replace")), b""
        only_json_so_far = bool(self._saved) and len(self._json) == len(self._saved)
        is_the_file = self._at_start and only_json_so_far  # and not an object inside a log
        may_be_nested = (self._has_key or is_the_file) and not text.startswith("{")
        if _OPENING.match(text) and not may_be_nested:
            settled = self._close()
        elif not self._saved:
            self._at_start &= not text
            if text.lstrip().startswith('"collected_by":'):
                # Its opening is not here, so it counts as a report that was cut short.
                self.reports.append("{")
            return line
        self._saved.append(line)
        self._size += len(line)
        if _JSON_LINE.match(text):
            self._json[len(self._saved) - 1] = text
            self._has_key |= any(key in text for key in _KEYS)
            bare = _STRING.sub("", text)
            self._depth += bare.count("{") - bare.count("}")
        given_up = not (self._has_key or is_the_file) and len(self._saved) > _MOST_LINES_TO_A_KEY
        if self._depth <= 0 or given_up or self._size > LARGEST_REPORT:
            settled += self._close()
        return settled

    def _close(self) -> bytes:
        text, lines = "\n".join(self._json.values()), self._saved
        # A job's own JSON may have a schema_version too.
        versioned = '"schema_version"' in text and (self._at_start or '"verdict"' in text)
        if versioned or '"collected_by"' in text:
            self.reports.append(text)
            lines = [b"\n" if place in self._json else line for place, line in enumerate(lines)]
        self._at_start &= not lines
        self._saved, self._json, self._has_key = [], {}, False
        self._depth = self._size = 0
        return b"".join(lines)


def _may_hold_a_report(data: bytes) -> bool:
    if b'"' not in data:  # far quicker to rule out than a word
        return False
    if b"collected_by" in data:
        return True
    versions = data.count(b"schema_version")
    return versions == 1 or (versions > 1 and b"verdict" in data)


def _somewhat_before(data: bytes, place: int) -> int:
    """Where a line begins, some lines before that place."""
    latest = max(0, place - _LOOK_BACK)
    return data.rfind(b"\n", 0, latest) + 1
