"""Which probe may run next, given the evidence so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpudoctor.collect.startup import start_workers
from gpudoctor.model.request import Progress, Request
from gpudoctor.workers.pool import WorkerPool

if TYPE_CHECKING:
    from gpudoctor.model.evidence import Evidence


@contextmanager
def collect(
    request: Request, meanwhile: Callable[[], object], progress: Progress
) -> "Iterator[Evidence]":
    """Gather evidence within the request's timeout.

    `meanwhile` runs while the driver starts, and the block while the workers exit.
    """
    pool = WorkerPool(request.timeout, request.visible)
    try:
        started = start_workers(pool, request)
        # Imported only now, so that loading the model overlaps with the driver's start-up.
        from gpudoctor.collect.stages import run_stages

        meanwhile()
        yield run_stages(pool, request, started, progress)
    finally:
        pool.close()
