"""`explain`: logs, pastes and at most one saved report, diagnosed together."""

import time
from collections.abc import Callable
from io import BufferedReader

from gpudoctor import __version__
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.logs.embedded import ReportFinder
from gpudoctor.logs.input import Input
from gpudoctor.logs.merge import merge_into
from gpudoctor.logs.reader import Reader
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import Report
from gpudoctor.report.load import parse_report
from gpudoctor.system.clock import now_text


class Explainer:
    def __init__(self) -> None:
        self._reader, self._began = Reader(), time.monotonic()
        self._saved: Evidence | None = None
        self._has_logs = False

    def add(
        self, name: str, file: BufferedReader, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        source, finder, text = Input(file, progress), ReportFinder(), self._reader.text
        lines, finds = text.lines, self._reader.finds
        self._reader.read(name, finder.without_reports(source.text()))
        problems = list(filter(None, map(self._keep, finder.reports)))
        if finder.reports and self._reader.finds == finds:  # around it, at most a banner
            if problems:
                raise UsageError(problems[0])
            text.lines, text.sources = lines, text.sources[:-1]
            return
        self._has_logs = True
        text.unread_reports += dict.fromkeys(problems)
        if source.cut_short:
            text.cut_short.append(name)

    def report(self) -> Report:
        evidence = self._reader.evidence()
        if self._saved:
            if self._has_logs:
                merge_into(self._saved, evidence)
            return diagnose(self._saved)
        evidence.time, evidence.collected_by = now_text(), __version__
        evidence.seconds = round(time.monotonic() - self._began, 3)
        return diagnose(evidence)

    def _keep(self, report: str) -> str | None:
        """Returns why it cannot be kept."""
        if self._saved:
            return "it is a second saved report; `gpudoctor fleet` merges several"
        try:
            self._saved = parse_report(report)
        except UsageError as error:
            return str(error)
        return None
