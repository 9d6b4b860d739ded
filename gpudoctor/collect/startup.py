"""Start the slow things first. Nothing here makes a CUDA context."""

from typing import TYPE_CHECKING, NamedTuple

from gpudoctor.collect.host_probes import start_host_probes
from gpudoctor.model.request import Request
from gpudoctor.system.cuda_env import cuda_variables
from gpudoctor.system.procfs import Task
from gpudoctor.workers import spares
from gpudoctor.workers.abandoned import find_abandoned
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import cuda_device, nvml_library

if TYPE_CHECKING:
    from gpudoctor.model.evidence import Driver
    from gpudoctor.model.host import Host


class Started(NamedTuple):
    abandoned: list[Task]
    cuda: "PendingCall[Driver] | None"
    nvml: "PendingCall[Driver] | None"
    host: Worker
    host_probes: "dict[str, PendingCall[Host]]"


def start_workers(pool: WorkerPool, request: Request) -> Started:
    abandoned = find_abandoned(pool.remaining / 2)
    cuda = nvml = None
    if not abandoned:  # more workers would only get stuck beside them
        # cuInit touches every visible GPU, and --gpu may be there to keep clear of one.
        if request.active and not request.gpus:
            cuda = start_cuda(pool)
        nvml = pool.spawn("nvml").start(nvml_library.start)
    host = pool.spawn("host")
    spares.discard()
    host_probes = start_host_probes(host)
    host.preload("kernel.log", "kernel.holders", "kernel.devices", "kernel.sleep", "node.survey")
    return Started(abandoned, cuda, nvml, host, host_probes)


def start_cuda(
    pool: WorkerPool, visible: str | None = None, streams: int = 1
) -> "PendingCall[Driver]":
    """A CUDA worker that sees the given devices, or else what the caller sees."""
    return pool.spawn("cuda", cuda_variables(visible, streams)).start(cuda_device.start)
