"""The check that `run` makes just before a job."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudoctor.checker import run_check
from gpudoctor.model.request import Request
from gpudoctor.system.rank_env import local_rank, local_ranks

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

_CHECK_EVERY = 2.0
_WAITING_HELPS = ("gpu-occupied", "exclusive-mode-busy", "ghost-memory")


def as_gate(request: Request) -> Request:
    """A check made just before a job. A rank keeps to its own GPU: the others may have started."""
    request = replace(request, needs_room=True)
    if not (request.gpus or request.ranks):
        request.local_rank = local_rank()
        request.local_ranks = local_ranks() or 1
    return request


def check_until_free(
    request: Request, seconds: float, waiting: Callable[[str, float], None]
) -> "Report":
    """Check again for that long, while all that is wrong may end with someone's job."""
    until, report = time.monotonic() + seconds, run_check(request)
    while report.exit_code and time.monotonic() < until:
        errors = [finding for finding in report.causes if finding.is_error]
        if not errors or any(error.id not in _WAITING_HELPS for error in errors):
            break
        waiting(errors[0].key, until - time.monotonic())
        time.sleep(max(0.0, min(_CHECK_EVERY, until - time.monotonic())))
        # The idle GPUs get no more load until the wait is over.
        if not run_check(replace(request, level="passive")).exit_code:
            report = run_check(request)
    return report
