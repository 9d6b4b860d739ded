"""`explain`: logs, pastes and at most one saved report, diagnosed together."""

import re
import time
from collections.abc import Callable
from io import BufferedReader
from posixpath import basename
from typing import TYPE_CHECKING

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.logs.embedded import ReportFinder
from gpudoctor.logs.input import Input
from gpudoctor.logs.merge import merge_into
from gpudoctor.logs.notebook import as_outputs
from gpudoctor.logs.reader import Reader
from gpudoctor.logs.walk import Walk
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import Report
from gpudoctor.report.load import parse_report
from gpudoctor.system.clock import now_text
from gpudoctor.text.units import count_text, list_text
from gpudoctor.version import __version__

if TYPE_CHECKING:
    from gpudoctor.logs.flight_recorder import DumpReader

# The rest of a bundle would count each fault again, and as if it were new.
_TOLD_BY_ITS_REPORT = re.compile(r"gpudoctor-ticket/+(?:summary|kernel|history|nvidia-smi-q)\.txt$")
_A_SECOND_REPORT = "it is a second saved report; `gpudoctor fleet` merges several"
_MOST_NAMED, _MOST_REPORTS = 8, 16


class Explainer:
    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        self._reader, self._began = Reader(on_text), time.monotonic()
        self._walk = Walk(self._add_file)
        self._saved: Evidence | None = None
        self._answers: dict[str, Evidence] = {}  # of an earlier `explain`, lying among the logs
        self._has_logs = False
        self._named: str | None = None  # the file that is being added, unless it is a folder
        self._dumps: DumpReader | None = None

    def add(
        self, name: str, file: BufferedReader, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self._named = name
        self._walk.file(name, file, progress)

    def add_folder(self, path: str) -> None:
        self._named = None
        self._walk.folder(path)

    @property
    def files_in_folders(self) -> list[str]:
        """The files that were read from folders, except earlier answers, which may be replaced."""
        stale = tuple(f"{name}/" for name in self._stale_answers())
        return [
            path
            for path in self._walk.paths
            if not any(one.startswith(f"{path}/") for one in stale)
        ]

    def _add_file(self, name: str, source: Input) -> None:
        if _TOLD_BY_ITS_REPORT.search(name):
            return
        if source.is_a_dump:
            self._add_dump(name, source)
            return
        chunks, finder, text = as_outputs(source.text()), ReportFinder(), self._reader.text
        lines, finds = text.lines, self._reader.finds
        had_logs, self._has_logs = self._has_logs, True
        self._reader.read(name, finder.without_reports(chunks))
        is_only_a_report = bool(finder.reports) and self._reader.finds == finds  # or with a banner
        answer = name if is_only_a_report and name != self._named else None
        problems = list(filter(None, (self._keep(one, answer) for one in finder.reports)))
        if not is_only_a_report:
            text.unread_reports += dict.fromkeys(problems)
            return
        text.lines, text.sources, self._has_logs = lines, text.sources[:-1], had_logs
        if problems:
            raise UsageError(problems[0])

    def _stale_answers(self) -> list[str]:
        """Earlier answers about the logs that have just been read again."""
        read = set(map(basename, self._reader.text.sources))
        return [
            name
            for name, saved in self._answers.items()
            if saved.text and read.issuperset(map(basename, saved.text.sources))
        ]

    def _note_what_was_left(self) -> None:
        text, stale = self._reader.text, self._stale_answers()
        for name, saved in self._answers.items():
            if name not in stale and self._saved:
                text.unread.append(f"{name}: {_A_SECOND_REPORT}")
            elif name not in stale:
                self._saved = saved
        unread = [f"{name}: {why}" for name, why in self._walk.passed_over if why]
        text.unread += unread[:_MOST_NAMED]
        if more := len(unread[_MOST_NAMED:]):
            text.unread.append(f"{count_text(more, 'more file')} could not be read")
        no_logs = dict.fromkeys(
            [*stale, *(name for name, why in self._walk.passed_over if not why)]
        )
        text.passed_over, text.passed_over_count = list(no_logs)[:_MOST_NAMED], len(no_logs)
        text.cut_short += self._walk.cut_short

    def _add_dump(self, name: str, source: Input) -> None:
        from gpudoctor.logs.flight_recorder import DumpReader

        self._dumps = self._dumps or DumpReader()
        self._dumps.read(name, source.unpacked)
        self._reader.text.sources.append(name)
        self._has_logs = True

    def report(self) -> Report:
        self._note_what_was_left()
        evidence, text = self._reader.evidence(), self._reader.text
        if self._dumps and (ranks := self._dumps.finish()).lines:
            text.standings.append(standing := ranks.standing())
            text.recognised, text.dumps = True, len(ranks.lines)
            if ranks.absent and standing.kind != "missing":
                absent = list_text(ranks.absent)
                text.unread.append(f"no flight-recorder dump was given for rank {absent}")
        if self._saved:
            if self._has_logs or text.unread or text.passed_over or text.cut_short:
                merge_into(self._saved, evidence)
            return diagnose(self._saved)
        evidence.time, evidence.collected_by = now_text(), __version__
        evidence.seconds = round(time.monotonic() - self._began, 3)
        return diagnose(evidence)

    def _keep(self, report: str, member: str | None) -> str | None:
        """Returns why it cannot be kept. `member` is its name, if it is a file among others."""
        try:
            saved = parse_report(report)
        except UsageError as error:
            return str(error)
        if member and saved.only_text and len(self._answers) < _MOST_REPORTS:
            self._answers[member] = saved
        elif self._saved:
            return _A_SECOND_REPORT
        else:
            self._saved = saved
        return None
