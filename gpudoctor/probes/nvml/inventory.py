"""NVML's inventory: the driver, each GPU, its MIG instances, and who is using them."""

import os
from contextlib import suppress
from typing import Any

import pynvml

from gpudoctor.probes.libraries import loaded_path
from gpudoctor.probes.nvml.api import (
    NOT_FOUND,
    NvmlError,
    about_a_gpu,
    handle,
    initialise,
    is_unsupported,
    optional,
    put_each,
    query,
    query_first,
    reason,
)
from gpudoctor.probes.nvml.jobs import place
from gpudoctor.system.procfs import process
from gpudoctor.workers.server import calling, put

_ADDRESSING_ATS = 2
_P2P_NVLINK, _P2P_OK = 2, 0
_LISTS = {"graphics": "Graphics", "mps": "MPSCompute", "compute": "Compute"}


def start() -> None:
    try:
        initialise()
        put_each(
            version=lambda: query("nvmlSystemGetDriverVersion"),
            cuda_version=lambda: query("nvmlSystemGetCudaDriverVersion"),
            gpu_count=lambda: query("nvmlDeviceGetCount"),
        )
    except NvmlError as error:
        put(gpu_count=reason(error))
    put(nvml_library=loaded_path("libnvidia-ml.so"))


@about_a_gpu
def identify(index: int) -> None:
    device = handle(index)
    pci = optional("nvmlDeviceGetPciInfo", device)
    put(pci=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0")
    put(uuid=query("nvmlDeviceGetUUID", device))
    put(name=optional("nvmlDeviceGetName", device))
    put(vbios=optional("nvmlDeviceGetVbiosVersion", device))
    put(minor=optional("nvmlDeviceGetMinorNumber", device))
    persistent = optional("nvmlDeviceGetPersistenceMode", device)
    put(persistent=None if persistent is None else bool(persistent))
    # Grace systems hand GPU memory to the kernel as a NUMA node.
    put(
        shares_system_memory=optional("nvmlDeviceGetAddressingMode", device) == _ADDRESSING_ATS
        or (optional("nvmlDeviceGetNumaNodeId", device) or 0) > 0
    )
    put_each(
        capability=lambda: list(query("nvmlDeviceGetCudaComputeCapability", device)),
        display=lambda: bool(query("nvmlDeviceGetDisplayActive", device)),
        compute_mode=lambda: query("nvmlDeviceGetComputeMode", device),
        mig_mode=lambda: _read_mig(index),
    )
    put(answered=True)


def read_usage(index: int, slot: int | None, named: bool) -> None:
    """`named` says whether NVML's PIDs may be looked up in this namespace."""
    try:
        device = handle(index, slot)
        put_each(memory=lambda: read_memory(device), clients=lambda: _clients(device, named))
    except NvmlError as error:
        put(memory=reason(error), clients=reason(error))


def read_distances(index: int, others: list[int]) -> None:
    distances = {}
    for other in others:
        with suppress(NvmlError):
            pair = (handle(index), handle(other))
            if optional("nvmlDeviceGetP2PStatus", *pair, _P2P_NVLINK) == _P2P_OK:
                distances[str(other)] = 0
            else:
                distances[str(other)] = 10 + query("nvmlDeviceGetTopologyCommonAncestor", *pair)
    put(distances=distances)


def _read_mig(index: int) -> dict[str, bool]:
    current, pending = query("nvmlDeviceGetMigMode", handle(index))
    if current:
        put_each(mig_count=lambda: _read_instances(index))
    return {"current": bool(current), "pending": bool(pending)}


def _read_instances(index: int) -> int:
    instances: list[dict[str, Any]] = []
    # The count is a capacity, and deleted instances leave gaps.
    for slot in range(query("nvmlDeviceGetMaxMigDeviceCount", handle(index))):
        try:
            instance = handle(index, slot)
        except NvmlError as error:
            if error.value == NOT_FOUND:
                continue
            raise
        instances.append(
            {
                "slot": slot,
                "uuid": query("nvmlDeviceGetUUID", instance),
                "name": optional("nvmlDeviceGetName", instance),
                "gpu_instance": optional("nvmlDeviceGetGpuInstanceId", instance),
                "compute_instance": optional("nvmlDeviceGetComputeInstanceId", instance),
            }
        )
    parents = [found["gpu_instance"] for found in instances]
    for found in instances:
        # A profile such as 1c.3g.40gb shares its memory even if the others are hidden from us.
        split = "c." in (found["name"] or "")
        found["shares_memory"] = split or parents.count(found["gpu_instance"]) > 1
    put(mig=instances)
    return len(instances)


def read_memory(device: object) -> dict[str, int | None]:
    try:
        info = query("nvmlDeviceGetMemoryInfo", device, pynvml.nvmlMemory_v2)
        reserved = info.reserved
    except NvmlError as error:
        if not is_unsupported(error):
            raise
        info, reserved = query("nvmlDeviceGetMemoryInfo", device), None
    return {"total": info.total, "used": info.used, "free": info.free, "reserved": reserved}


def _clients(device: object, named: bool) -> list[dict[str, object]]:
    found: dict[int, dict[str, object]] = {}
    for kind, word in _LISTS.items():  # compute comes last, so it wins for a process in two
        name = f"nvmlDeviceGet{word}RunningProcesses"
        try:
            listed = query_first((name, f"{name}_v2"), device)
        except NvmlError as error:
            if kind == "compute" or not is_unsupported(error):
                raise
            continue
        for one in listed:
            found[one.pid] = {"pid": one.pid, "kind": kind, "memory": one.usedGpuMemory}
    calling("looking up processes")
    return [
        client | (look_up(pid) if named else {"state": "live"}) for pid, client in found.items()
    ]


def look_up(pid: int) -> dict[str, object]:
    if task := process(pid):
        facts = {"state": task.life(), "name": task.name, "user": task.user()}
        is_a_job = facts["state"] == "live" and not task.name.startswith("gpudoctor:")
        return {**facts, **(place(task) if is_a_job else {})}
    try:
        os.kill(pid, 0)  # /proc may hide other users' processes; this does not
    except ProcessLookupError:
        return {"state": "gone"}
    except (PermissionError, OverflowError):
        pass
    return {"state": "live"}
