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
    """Check again for that long, while all that is wrong may end with someone's job.

    After a pass, this process has a lease on what --min-free or --require-idle asked for.
    """
    came, report = time.monotonic(), run_check(request)
    if not (seconds or request.min_free or request.require_idle):
        return report
    from gpudoctor.launch.gate_queue import GateQueue

    return GateQueue(request, report, came, seconds).wait(waiting)
