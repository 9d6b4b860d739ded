"""One cheap look at a device's memory and load, many times a second."""

from __future__ import annotations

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
from gpudoctor.probes.nvml.inventory import read_memory
from gpudoctor.probes.nvml.jobs import look_up
from gpudoctor.probes.records import Client, DeviceSample, ProcessFigure, Rates, SampleReply
from gpudoctor.system.procfs import process
from gpudoctor.workers.server import calling

_PROCESSES = "nvmlDeviceGetComputeRunningProcesses"
_known: dict[tuple[int, int | None], set[tuple[int, str]]] = defaultdict(set)
_last_stamp: dict[int, int] = defaultdict(int)


def sample(reply: SampleReply, index: int, slot: int | None, named: bool, thorough: bool) -> None:
    """A process is described when it appears or is renamed. `thorough` adds the slower readings."""
    try:
        device = handle(index, slot)
        memory, held = _or_none(read_memory, device), _held(device)
        rates = None if slot is not None else optional("nvmlDeviceGetUtilizationRates", device)
        found = DeviceSample(memory=memory, utilisation=rates and rates.gpu, held=held, new=[])
        if thorough and slot is None:
            counter = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
            found.ecc = optional("nvmlDeviceGetTotalEccErrors", device, *counter)
            found.loads = _loads(index)
    except NvmlError as error:
        reply.sample = reason(error)
        return
    calling("looking up processes")
    pids = {one.pid for one in held}
    # A DataLoader's worker takes its name only after it has started.
    before = dict(_known[index, slot])
    names = {
        (pid, task.name if named and (task := process(pid)) else before.get(pid, ""))
        for pid in pids
    }
    for pid, _ in names - _known[index, slot]:
        client = Client(pid=pid, kind="compute", memory=None, state="live")
        found.new.append(look_up(client) if named else client)
    _known[index, slot] = names
    reply.sample = found


def read_rates(reply: Rates, index: int) -> None:
    """The shares of the last moments in which a kernel ran, and memory was read or written."""
    if rates := optional("nvmlDeviceGetUtilizationRates", handle(index)):
        reply.busy, reply.memory = rates.gpu, rates.memory


def _held(device: object) -> list[ProcessFigure]:
    listed = _or_none(lambda one: query_first((_PROCESSES, f"{_PROCESSES}_v2"), one), device)
    return [ProcessFigure(pid=one.pid, value=one.usedGpuMemory or 0) for one in listed or []]


def _loads(index: int) -> list[ProcessFigure] | None:
    """Each process's share of the multiprocessors since the last time. None where not offered."""
    try:
        samples = query("nvmlDeviceGetProcessUtilization", handle(index), _last_stamp[index])
    except NvmlError as error:
        return [] if error.value == NOT_FOUND else None  # not found: none has run since
    _last_stamp[index] = max([_last_stamp[index], *(one.timeStamp for one in samples)])
    return [ProcessFigure(pid=one.pid, value=one.smUtil) for one in samples if one.smUtil <= 100]


def _or_none(read: Callable[[object], Any], device: object) -> Any:
    try:
        return read(device)
    except NvmlError as error:
        if is_unsupported(error):
            return None
        raise
