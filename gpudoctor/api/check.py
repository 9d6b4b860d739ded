"""`gpudoctor.check`, `gpudoctor.require_healthy` and `gpudoctor.gate`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpudoctor.checker import run_check
from gpudoctor.launch.background import BackgroundCheck, Outcome, outcome_of
from gpudoctor.launch.gate import as_gate
from gpudoctor.model.errors import UnhealthyError
from gpudoctor.model.request import Level
from gpudoctor.settings.request import Devices, build_request

if TYPE_CHECKING:
    from gpudoctor.model import report as model
    from gpudoctor.report.printable import Report


def check(
    *,
    level: Level = "quick",
    gpus: Devices | None = None,
    include_busy: bool = False,
    duration: float | str | None = None,
    nccl: bool | None = None,
    ranks: Devices | None = None,
    python: str | os.PathLike[str] | None = None,
    media: bool = False,
    timeout: float | str | None = None,
    expect_gpus: int | None = None,
    require_idle: bool = False,
    min_free: int | str | None = None,
    strict: bool = False,
    lenient: bool = False,
    ignore: str | Iterable[str] = (),
    policy: str | os.PathLike[str] | None = None,
    history: str | os.PathLike[str] | None = None,
) -> "Report":
    """Check this machine's GPUs. The arguments are the options of `gpudoctor check`.

    A fault is a finding in the report, never an exception. Wrong arguments raise `UsageError`.
    The driver is called only in child processes, so this is safe before a fork or beside torch.
    """
    return _printable(run_check(build_request(**locals())))


def require_healthy(**options: Any) -> "Report":
    """`check`, but it raises `UnhealthyError` where `gpudoctor run` would not start a job.

    In one rank of a job, it checks only that rank's GPU: the others may be starting on theirs.
    """
    report = run_check(as_gate(build_request(**options)))
    _conclude(outcome_of(report))
    return _printable(report)


@contextmanager
def gate(**options: Any) -> Iterator[None]:
    """`require_healthy`, while the block runs. At the block's end it waits for the verdict.

    If the block or its child starts CUDA, the test gives the memory back at once, and goes on
    with a little.
    """
    with BackgroundCheck(as_gate(build_request(**options))) as background:
        try:
            yield
        except Exception:
            # If the GPU is faulty, raise that instead, since it probably caused the block's error.
            _conclude(background.outcome())
            raise
        _conclude(background.outcome())


def _conclude(outcome: Outcome) -> None:
    if outcome.failure:
        report = _printable(outcome.failure)
        raise UnhealthyError(str(report), report)
    if outcome.notice:
        print(f"gpudoctor: {outcome.notice}", file=sys.stderr)


def _printable(report: "model.Report") -> "Report":
    from gpudoctor.report.printable import printable  # the workers start before the model loads

    return printable(report)
