"""NVML's inventory: the driver, each GPU, its MIG instances, and who is using them."""

from __future__ import annotations

import re
from contextlib import suppress

import pynvml

from gpudoctor.probes.libraries import loaded_path
from gpudoctor.probes.nvml.api import (
    NOT_FOUND,
    NvmlError,
    about_a_gpu,
    attempt,
    handle,
    initialise,
    is_unsupported,
    optional,
    query,
    query_first,
    reason,
)
from gpudoctor.probes.nvml.jobs import look_up
from gpudoctor.probes.records import (
    Client,
    ClientKind,
    Device,
    Driver,
    Gpu,
    Memory,
    MigInstance,
    MigMode,
)
from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling

_ADDRESSING_ATS = 2
_P2P_NVLINK, _P2P_OK = 2, 0
_LISTS: dict[ClientKind, str] = {"graphics": "Graphics", "mps": "MPSCompute", "compute": "Compute"}


def describe_driver(driver: Driver, failure: int) -> None:
    """`failure` is the code of a first nvmlInit. Failing may take long, so once is enough."""
    try:
        if failure:
            raise NvmlError(failure)
        initialise()
        driver.version = attempt(lambda: query("nvmlSystemGetDriverVersion"))
        driver.cuda_version = attempt(lambda: query("nvmlSystemGetCudaDriverVersion"))
        driver.gpu_count = attempt(lambda: query("nvmlDeviceGetCount"))
        if (state := optional("nvmlSystemGetConfComputeState")) and state.ccFeature:
            is_ready = optional("nvmlSystemGetConfComputeGpusReadyState") != 0
            driver.confidential = "ready" if is_ready else "not-ready"
    except NvmlError as error:
        driver.gpu_count = reason(error)
    driver.nvml_library = loaded_path("libnvidia-ml.so")


@about_a_gpu
def identify(gpu: Gpu, index: int) -> None:
    device = handle(index)
    pci = optional("nvmlDeviceGetPciInfo", device)
    gpu.pci = pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    uuid = query("nvmlDeviceGetUUID", device)
    # A Jetson's has no prefix, and CUDA would read its first digits as an index.
    is_a_jetson = not uuid.startswith("GPU-")
    gpu.uuid = f"GPU-{uuid}" if is_a_jetson else uuid
    gpu.cores = optional("nvmlDeviceGetNumGpuCores", device)
    gpu.name = optional("nvmlDeviceGetName", device)
    gpu.vbios = optional("nvmlDeviceGetVbiosVersion", device)
    gpu.minor = optional("nvmlDeviceGetMinorNumber", device)
    persistent = optional("nvmlDeviceGetPersistenceMode", device)
    gpu.persistent = None if persistent is None else bool(persistent)
    # Grace systems hand GPU memory to the kernel as a NUMA node.
    gpu.shares_system_memory = (
        is_a_jetson
        or optional("nvmlDeviceGetAddressingMode", device) == _ADDRESSING_ATS
        or (optional("nvmlDeviceGetNumaNodeId", device) or 0) > 0
    )
    gpu.capability = attempt(lambda: list(query("nvmlDeviceGetCudaComputeCapability", device)))
    gpu.display = attempt(lambda: bool(query("nvmlDeviceGetDisplayActive", device)))
    gpu.compute_mode = attempt(lambda: query("nvmlDeviceGetComputeMode", device))
    gpu.mig_mode = attempt(lambda: _read_mig(gpu, index))
    gpu.answered = True


def read_usage(usage: Device, index: int, slot: int | None, named: bool, shared: bool) -> None:
    """`named`: NVML's PIDs may be looked up in this namespace. `shared`: it uses system memory."""
    try:
        device = handle(index, slot)
        usage.memory = attempt(lambda: _shared_memory(device) if shared else read_memory(device))
        usage.clients = attempt(lambda: _clients(device, named))
    except NvmlError as error:
        usage.memory = usage.clients = reason(error)


def read_distances(gpu: Gpu, index: int, others: list[int]) -> None:
    distances = {}
    for other in others:
        with suppress(NvmlError):
            pair = (handle(index), handle(other))
            if optional("nvmlDeviceGetP2PStatus", *pair, _P2P_NVLINK) == _P2P_OK:
                distances[str(other)] = 0
            else:
                distances[str(other)] = 10 + query("nvmlDeviceGetTopologyCommonAncestor", *pair)
    gpu.distances = distances


def _read_mig(gpu: Gpu, index: int) -> MigMode:
    current, pending = query("nvmlDeviceGetMigMode", handle(index))
    if current:
        gpu.mig_count = attempt(lambda: _read_instances(gpu, index))
    return MigMode(current=bool(current), pending=bool(pending))


def _read_instances(gpu: Gpu, index: int) -> int:
    instances = []
    # The count is a capacity, and deleted instances leave gaps.
    for slot in range(query("nvmlDeviceGetMaxMigDeviceCount", handle(index))):
        try:
            instance = handle(index, slot)
        except NvmlError as error:
            if error.value == NOT_FOUND:
                continue
            raise
        instances.append(
            MigInstance(
                slot=slot,
                uuid=query("nvmlDeviceGetUUID", instance),
                name=optional("nvmlDeviceGetName", instance),
                gpu_instance=optional("nvmlDeviceGetGpuInstanceId", instance),
                compute_instance=optional("nvmlDeviceGetComputeInstanceId", instance),
            )
        )
    parents = [found.gpu_instance for found in instances]
    for found in instances:
        # A profile such as 1c.3g.40gb shares its memory even if the others are hidden from us.
        split = "c." in (found.name or "")
        found.shares_memory = split or parents.count(found.gpu_instance) > 1
    gpu.mig = instances
    return len(instances)


def read_memory(device: object) -> Memory:
    try:
        info = query("nvmlDeviceGetMemoryInfo", device, pynvml.nvmlMemory_v2)
        reserved = info.reserved
    except NvmlError as error:
        if not is_unsupported(error):
            raise
        info, reserved = query("nvmlDeviceGetMemoryInfo", device), None
    return Memory(total=info.total, used=info.used, free=info.free, reserved=reserved)


def _shared_memory(device: object) -> Memory:
    """Where NVML has no figures, as on a Jetson or a DGX Spark, the host's are the GPU's."""
    try:
        return read_memory(device)
    except NvmlError as error:
        sizes = dict(re.findall(r"^(\w+): +(\d+) kB", read_text("/proc/meminfo") or "", re.M))
        if not (is_unsupported(error) and "MemAvailable" in sizes):
            raise
    total, free = (int(sizes[name]) << 10 for name in ("MemTotal", "MemAvailable"))
    return Memory(total=total, used=total - free, free=free, reserved=0)


def _clients(device: object, named: bool) -> list[Client]:
    found: dict[int, Client] = {}
    for kind, word in _LISTS.items():  # compute comes last, so it wins for a process in two
        name = f"nvmlDeviceGet{word}RunningProcesses"
        try:
            listed = query_first((name, f"{name}_v2"), device)
        except NvmlError as error:
            if kind == "compute" or not is_unsupported(error):
                raise
            continue
        for one in listed:
            draws = kind == "graphics" or (one.pid in found and found[one.pid].draws)
            found[one.pid] = Client(
                pid=one.pid, kind=kind, memory=one.usedGpuMemory, state="live", draws=draws
            )
    calling("looking up processes")
    return [look_up(client) if named else client for client in found.values()]
