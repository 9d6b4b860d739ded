"""One cheap look at a device's memory and load, many times a second."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml

from gpudoctor.probes.nvml.api import (
    NOT_FOUND,
    NvmlError,
    handle,
    is_unsupported,
    optional,
    query,
    query_first,
    reason,
)
from gpudoctor.probes.nvml.inventory import look_up, read_memory
from gpudoctor.workers.server import calling, put

_PROCESSES = "nvmlDeviceGetComputeRunningProcesses"
_known: dict[tuple[int, int | None], set[int]] = defaultdict(set)
_last_stamp: dict[int, int] = defaultdict(int)


def sample(index: int, slot: int | None, named: bool, thorough: bool) -> None:
    """A process is described once, when it first appears. `thorough` adds the slower readings."""
    try:
        device = handle(index, slot)
        found = {"memory": _or_none(read_memory, device), "held": _held(device)}
        rates = None if slot is not None else optional("nvmlDeviceGetUtilizationRates", device)
        if thorough and slot is None:
            counter = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
            found["ecc"] = optional("nvmlDeviceGetTotalEccErrors", device, *counter)
            found["loads"] = _loads(index)
    except NvmlError as error:
        put(error=reason(error)["detail"] or "not supported")
        return
    calling("looking up processes")
    pids = {pid for pid, _ in found["held"]}
    new = [{"pid": pid, **(look_up(pid) if named else {})} for pid in pids - _known[index, slot]]
    _known[index, slot] = pids
    put(**found, utilisation=rates and rates.gpu, new=new)


def _held(device: object) -> list[tuple[int, int | None]]:
    listed = _or_none(lambda one: query_first((_PROCESSES, f"{_PROCESSES}_v2"), one), device)
    return [(one.pid, one.usedGpuMemory) for one in listed or []]


def _loads(index: int) -> list[tuple[int, int]] | None:
    """Each process's share of the multiprocessors since the last time. None where not offered."""
    try:
        samples = query("nvmlDeviceGetProcessUtilization", handle(index), _last_stamp[index])
    except NvmlError as error:
        return [] if error.value == NOT_FOUND else None  # not found: none has run since
    _last_stamp[index] = max([_last_stamp[index], *(one.timeStamp for one in samples)])
    return [(one.pid, one.smUtil) for one in samples if one.smUtil <= 100]


def _or_none(read: Callable[[object], Any], device: object) -> Any:
    try:
        return read(device)
    except NvmlError as error:
        if is_unsupported(error):
            return None
        raise
