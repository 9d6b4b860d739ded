"""Pasted output of `ncclras`, as text or JSON. Several samples may follow each other."""

import re
from contextlib import suppress

from gpudoctor.collectives.ras_json import read_json
from gpudoctor.collectives.ras_text import read_text
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote

_SIGNS = (
    *("Job summary", "Communicators", "operation counts", "managed by process"),
    "communicator data",
)
_JSON = re.compile(r'"nccl_version": ?"[\d.]{3,12}",')
_LARGEST, _MOST_SAMPLES = 128 << 20, 32
_GAP = 40  # lines without a sign, after which a text has ended


class RasPastes(Parser):
    signs = (*_SIGNS, '"nccl_version":', "collective_counts", "missing_ranks")

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self._lines: list[str] = []
        self._start: Quote | None = None
        self._is_json, self._size = False, 0

    def read(self, chunk: LogChunk) -> None:
        if not (self._start or chunk.rows_with(self.signs)):
            return
        near = {row for rows in chunk.rows_near(_SIGNS, _GAP) for row in rows}
        for row in chunk.owned:
            line = chunk.lines[row]
            if start := _JSON.search(line):
                self._begin(chunk.quote(row), is_json=True)
                line = "{" + line[start.start() :]
            elif "Job summary" in line or (row in near and not self._start):
                self._begin(chunk.quote(row), is_json=False)
            elif not self._is_json and row not in near:
                self._end_sample()
            if self._start and self._size < _LARGEST:
                self._lines.append(line.strip())
                self._size += len(line)
                if "managed by" in line and "managed by" not in self._start.text:
                    self._start = chunk.quote(row)

    def _begin(self, quote: Quote, is_json: bool) -> None:
        self._end_sample()
        self._start, self._is_json = quote, is_json

    def end_of_file(self) -> None:
        self._end_sample()

    def _end_sample(self) -> None:
        if self._start is None:
            return
        text, start = "\n".join(self._lines), self._start
        self._lines, self._start, self._size = [], None, 0
        with suppress(ValueError):
            standing = read_json(text)[0] if self._is_json else read_text(text)
            standing.quote = start
            standings = self.found.text.standings
            standings[:] = [*standings[1 - _MOST_SAMPLES :], standing]
            self.found.about_gpus += 1
            return
        if self._is_json and '"communicators"' in text:
            self.found.note_unread(start, "NCCL's status that begins there is damaged")
