"""One check: collect the evidence, then diagnose it."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from gpudoctor.collect import collect
from gpudoctor.model.request import Progress, Request

if TYPE_CHECKING:
    from gpudoctor.model.report import Report


def run_check(
    request: Request,
    meanwhile: Callable[[], object] = lambda: None,
    progress: Progress = lambda *_: None,
) -> "Report":
    # The rules take as long to import as the driver takes to start, so do both at once.
    evidence = collect(
        request,
        lambda: (import_module("gpudoctor.diagnosis.engine.verdict"), meanwhile()),
        progress,
    )
    from gpudoctor.diagnosis.engine.verdict import diagnose

    return diagnose(evidence)
