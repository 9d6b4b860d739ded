"""NVML's readings of NVLink and the NVSwitch fabric."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pynvml

from gpudoctor.probes.nvml.api import NvmlError, fields, handle, is_unsupported, optional, query
from gpudoctor.probes.records import Fabric, LinkCount, NvLinks

_STATE, _ASLEEP = 165, 2
_CRC_ERRORS = 163  # before Blackwell
# From Blackwell on: what error correction let through, and each time that a link had to retrain.
_LINK_INTEGRITY, _EFFECTIVE_ERRORS, _SYMBOL_ERRORS = 211, 219, 221
_ERRORS = (_CRC_ERRORS, _LINK_INTEGRITY, _EFFECTIVE_ERRORS, _SYMBOL_ERRORS)
_RECOVERIES = (213, 214, 215)  # those that succeeded, those that failed, and both
_FIRST_LOOK, _WINDOW, _WINDOWS = 0.1, 0.2, 5

Counts = dict[tuple[int, int], int]  # by field and link

# Declared here from nvml.h: several releases of pynvml give the UUID 80 bytes.
_FABRIC = (
    ("uuid", ctypes.c_ubyte * 16),
    ("status", ctypes.c_int),
    ("clique", ctypes.c_uint),
    ("state", ctypes.c_ubyte),
)


class _FabricV1(ctypes.Structure):
    _fields_ = _FABRIC


class _FabricV2(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint), *_FABRIC, ("health", ctypes.c_uint))


def read_fabric(device: object) -> Fabric:
    info = _FabricV2(version=ctypes.sizeof(_FabricV2) | 2 << 24)
    try:
        query("nvmlDeviceGetGpuFabricInfoV", device, ctypes.byref(info))
    except NvmlError as error:
        if not is_unsupported(error):
            raise
        old = _FabricV1()
        query("nvmlDeviceGetGpuFabricInfo", device, ctypes.byref(old))
        return Fabric(state=old.state, status=old.status)
    return Fabric(state=info.state, status=info.status, health=info.health)


def read_nvlinks(device: object) -> NvLinks:
    up, down = _states(device)
    if not up and not down:
        raise NvmlError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    errors, recoveries = _error_rates(device, up)
    return NvLinks(up=up, down=down, crc_errors_per_second=errors, recoveries=recoveries)


def count_links(count: LinkCount, index: int) -> None:
    with suppress(NvmlError):
        count.up = len(_states(handle(index))[0])


def total_errors(device: object) -> tuple[int | None, int | None]:
    """Errors and recoveries, over all links. Some counters include others, so take the largest."""
    up, down = _states(device)
    totals: Counter[int] = Counter()
    for (counter, _), count in _counts(device, up + down).items():
        totals[counter] += count
    errors, recoveries = (
        max((totals[counter] for counter in kind if counter in totals), default=None)
        for kind in (_ERRORS, _RECOVERIES)
    )
    return errors, recoveries


def _states(device: object) -> tuple[list[int], list[int]]:
    answers = {
        link: optional("nvmlDeviceGetNvLinkState", device, link)
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS)
    }
    present = [link for link, active in answers.items() if active is not None]
    states = fields(device, [(_STATE, link) for link in present if not answers[link]])
    up = [link for link in present if answers[link] or states.get((_STATE, link)) == _ASLEEP]
    return up, [link for link in present if link not in up]


def _error_rates(device: object, links: list[int]) -> tuple[float | None, int]:
    """Errors a second, and recoveries. The counters hold all of history, so only growth counts."""
    first = latest = _counts(device, links)
    if any(first.values()):
        time.sleep(_FIRST_LOOK)
        latest = _counts(device, links)
    if latest == first:
        return (0.0 if first else None), 0
    rates = []
    for _ in range(_WINDOWS):
        began, before = time.monotonic(), latest
        time.sleep(_WINDOW)
        latest = _counts(device, links)
        rates.append(_growth(before, latest, _ERRORS) / (time.monotonic() - began))
    median = sorted(rates)[_WINDOWS // 2]  # which ignores a burst
    return median, _growth(first, latest, _RECOVERIES)


def _growth(before: Counts, after: Counts, wanted: Sequence[int]) -> int:
    """The growth of those counters on the worst link."""
    grown = (after[key] - before[key] for key in before.keys() & after.keys() if key[0] in wanted)
    return max([0, *grown])


def _counts(device: object, links: list[int]) -> Counts:
    counts = fields(device, [(field, link) for field in _ERRORS + _RECOVERIES for link in links])
    if not counts:  # a driver from before these fields
        for link in links:
            flits = pynvml.NVML_NVLINK_ERROR_DL_CRC_FLIT
            count = optional("nvmlDeviceGetNvLinkErrorCounter", device, link, flits)
            if count is not None:
                counts[_CRC_ERRORS, link] = count
    return counts
