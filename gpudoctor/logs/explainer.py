"""`explain`: logs, pastes and at most one saved report, diagnosed together."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from gpudoctor import __version__
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.logs.input import CutShort, text_chunks
from gpudoctor.logs.reader import Reader
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import Report
from gpudoctor.report.load import LARGEST_REPORT, looks_like_a_report, parse_report
from gpudoctor.system.clock import now_text


class Explainer:
    def __init__(self) -> None:
        self._reader, self._began = Reader(), time.monotonic()
        self._saved: Evidence | None = None
        self._cut_short: list[str] = []

    def add(self, name: str, raw: Iterable[bytes]) -> None:
        chunks = self._as_far_as_it_goes(name, text_chunks(raw))
        first = next(chunks, b"")
        if not looks_like_a_report(first):
            self._reader.read(name, chain([first], chunks))
        elif self._saved:
            raise UsageError("it is a second saved report; `gpudoctor fleet` merges several")
        else:
            data = bytearray(first)
            for chunk in chunks:
                data += chunk
                if len(data) > LARGEST_REPORT:
                    raise UsageError("it is far too large to be a report")
            self._saved = parse_report(bytes(data))

    def report(self) -> Report:
        evidence, saved = self._reader.evidence(), self._saved
        text = evidence.text
        assert text is not None
        text.cut_short = self._cut_short
        if saved:
            # The check's own readings stand, and the logs add what the job printed.
            if text.sources:
                text.alone, saved.text = saved.only_text, text
            return diagnose(saved)
        evidence.time = now_text()
        evidence.seconds = round(time.monotonic() - self._began, 3)
        evidence.collected_by = __version__
        return diagnose(evidence)

    def _as_far_as_it_goes(self, name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except CutShort:
            self._cut_short.append(name)
