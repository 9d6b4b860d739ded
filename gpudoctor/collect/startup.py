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
from gpudoctor.workers.remote import RemoteModule

if TYPE_CHECKING:
    from gpudoctor.model.evidence import Driver
    from gpudoctor.model.host import Host
    from gpudoctor.probes.cuda import device as cuda_device
    from gpudoctor.probes.nvml import inventory as nvml_inventory
else:
    cuda_device = RemoteModule("cuda.device")
    nvml_inventory = RemoteModule("nvml.inventory")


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
        nvml = pool.spawn("nvml").start(nvml_inventory.start)
    host = pool.spawn("host")
    spares.discard()
    return Started(abandoned, cuda, nvml, host, start_host_probes(host))


def start_cuda(
    pool: WorkerPool, visible: str | None = None, streams: int = 1
) -> "PendingCall[Driver]":
    """A CUDA worker that sees the given devices, or else what the caller sees."""
    return pool.spawn("cuda", cuda_variables(visible, streams)).start(cuda_device.start)


def start_ahead(visible: str) -> None:
    """Start the workers, and CUDA, for a later check under that CUDA_VISIBLE_DEVICES."""
    if not find_abandoned(0):
        spares.start("cuda", cuda_variables(visible)).start(cuda_device.start)
        spares.start("nvml", {"CUDA_VISIBLE_DEVICES": visible}).preload("nvml.inventory")
        spares.start("host", {"CUDA_VISIBLE_DEVICES": visible})
