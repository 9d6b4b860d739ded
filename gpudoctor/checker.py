"""One check: collect the evidence, then diagnose it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from gpudoctor.collect import collect
from gpudoctor.model.request import Progress, Request
from gpudoctor.system.state import record_files

if TYPE_CHECKING:
    from gpudoctor.history.record_file import RecordFile
    from gpudoctor.model.evidence import Evidence
    from gpudoctor.model.report import Report

_RULES = "gpudoctor.diagnosis.engine.verdict"


def run_check(
    request: Request,
    meanwhile: Callable[[], object] = lambda: None,
    progress: Progress = lambda *_: None,
) -> "Report":
    files: list[RecordFile] = []

    def prepare() -> None:
        if request.history:
            import_module("gpudoctor.diagnosis.history.sightings")
            with suppress(ImportError):
                import_module("gpudoctor.history.update")
        if paths := record_files(request.history):
            from gpudoctor.history.standing import read_records

            files.extend(read_records(paths))
        meanwhile()
        # The rules are needed last, so they can load while the driver answers.
        threading.Thread(target=import_module, args=[_RULES], daemon=True).start()

    with collect(request, prepare, progress) as evidence:
        return _judge(evidence, request, files)


def _judge(evidence: "Evidence", request: Request, files: "list[RecordFile]") -> "Report":
    from gpudoctor.diagnosis.engine.verdict import diagnose

    if request.history:
        add_history(evidence, request.history)
    report = diagnose(evidence)
    if files:
        from gpudoctor.history.standing import earlier_tests

        evidence.earlier_tests = earlier = earlier_tests(files, report)
        if earlier.problems or any(gpu.failed for gpu in earlier.gpus):
            return diagnose(evidence)
    return report


def add_history(evidence: "Evidence", path: str) -> None:
    """Keep what this check has seen, and add what the earlier ones saw."""
    from gpudoctor.diagnosis.engine.verdict import diagnose
    from gpudoctor.diagnosis.history.sightings import has_latched, sightings
    from gpudoctor.model.readings import Unavailable

    try:
        from gpudoctor.history.update import remember
    except ImportError:  # as in one that pyenv has built without the headers
        evidence.history = Unavailable("unsupported", "this Python has no sqlite3")
    else:
        sound = {gpu.uuid for gpu in evidence.gpus if gpu.uuid and has_latched(gpu) is False}
        evidence.history = remember(path, evidence, lambda one: sightings(diagnose(one)), sound)
