"""Start the slow things first. Nothing here makes a CUDA context."""

from typing import NamedTuple

from gpudoctor.model.request import Request
from gpudoctor.workers.abandoned import find_abandoned
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.pool import WorkerPool

FAST_CONTEXT = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}  # halves the time that a context takes


class Started(NamedTuple):
    abandoned: list[dict[str, object]]
    cuda: PendingCall | None
    nvml: PendingCall | None
    host: PendingCall


def start_workers(pool: WorkerPool, request: Request) -> Started:
    abandoned = find_abandoned(pool.remaining / 2)
    cuda = nvml = None
    if not abandoned:  # more workers would only get stuck beside them
        # cuInit touches every visible GPU, and --gpu may be there to keep clear of one.
        if request.active and not request.gpus:
            cuda = start_cuda(pool)
        nvml = pool.spawn("nvml").start("nvml.inventory.start")
    return Started(
        abandoned, cuda, nvml, pool.spawn("host").start("host.surroundings.read_surroundings")
    )


def start_cuda(pool: WorkerPool, visible: str | None = None) -> PendingCall:
    """A CUDA worker that sees the given devices, or else what the caller sees."""
    changes = {**FAST_CONTEXT, "CUDA_DISABLE_PTX_JIT": None}
    if visible is not None:
        changes["CUDA_VISIBLE_DEVICES"] = visible
    return pool.spawn("cuda", changes).start("cuda.device.start")
