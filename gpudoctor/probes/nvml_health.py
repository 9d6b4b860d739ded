"""NVML's health readings for one GPU."""

import time
from ctypes import byref
from typing import Any

import pynvml

from gpudoctor.probes.nvml_api import (
    FUNCTION_NOT_FOUND,
    NvmlError,
    about_a_gpu,
    field,
    handle,
    is_unsupported,
    optional,
    put_each,
    query,
    query_first,
)

_FIELD_NVLINK_CRC, _FIELD_NVLINK_STATE, _FIELD_RECOVERY_ACTION = 163, 165, 230
_NVLINK_ASLEEP = 2
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80
_SECOND_LOOK = 0.1  # seconds


@about_a_gpu
def read_health(index: int) -> None:
    device = handle(index)
    put_each(
        **_changing(device),
        utilisation=lambda: query("nvmlDeviceGetUtilizationRates", device).gpu,
        rated_bandwidth=lambda: _rated_bandwidth(device),
        sram_threshold_exceeded=lambda: bool(_sram_status(device).bThresholdExceeded),
        retired_pages=lambda: _retired_pages(device),
        row_remaps=lambda: _row_remaps(device),
        repair_pending=lambda: any(query("nvmlDeviceGetRepairStatus", device)),
        pcie=lambda: _pcie(device),
        nvlinks=lambda: _nvlinks(device),
        fabric=lambda: _fabric(device),
    )


@about_a_gpu
def read_changes(index: int) -> None:
    """The readings that a test can change."""
    put_each(**_changing(handle(index)))


@about_a_gpu
def read_loaded_link(index: int) -> None:
    put_each(pcie_loaded=lambda: _pcie(handle(index)))


def _changing(device: object) -> dict[str, Any]:
    return {
        "ecc": lambda: _ecc(device),
        "recovery_action": lambda: field(device, _FIELD_RECOVERY_ACTION),
        "clock_reasons": lambda: _clock_reasons(device),
        "temperature": lambda: _temperature(device),
    }


def _ecc(device: object) -> dict[str, int]:
    corrected, uncorrected = (
        query("nvmlDeviceGetTotalEccErrors", device, kind, pynvml.NVML_VOLATILE_ECC)
        for kind in (0, 1)
    )
    return {"corrected": corrected, "uncorrected": uncorrected}


def _clock_reasons(device: object) -> int:
    names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
    reasons: int = query_first(names, device)
    if reasons & _SLOWDOWNS:  # these blip while the power state changes
        time.sleep(_SECOND_LOOK)
        reasons &= query_first(names, device) | ~_SLOWDOWNS
    return reasons


def _temperature(device: object) -> dict[str, int | None]:
    return {
        "current": query("nvmlDeviceGetTemperature", device, pynvml.NVML_TEMPERATURE_GPU),
        "shutdown": optional("nvmlDeviceGetTemperatureThreshold", device, 0),
        "slowdown": optional("nvmlDeviceGetTemperatureThreshold", device, 1),
    }


def _rated_bandwidth(device: object) -> float:
    megahertz: int = query("nvmlDeviceGetMaxClockInfo", device, pynvml.NVML_CLOCK_MEM)
    bits: int = query("nvmlDeviceGetMemoryBusWidth", device)
    return megahertz * 1e6 * 2 * bits / 8


def _filled(call: str, structure: str, device: object) -> Any:
    if not hasattr(pynvml, structure):
        raise NvmlError(FUNCTION_NOT_FOUND)
    answer = getattr(pynvml, structure)()
    query(call, device, byref(answer))
    return answer


def _sram_status(device: object) -> Any:
    return _filled("nvmlDeviceGetSramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t", device)


def _fabric(device: object) -> dict[str, int]:
    try:
        info = _filled("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfoV_t", device)
    except NvmlError as error:
        if not is_unsupported(error):
            raise
        info = _filled("nvmlDeviceGetGpuFabricInfo", "c_nvmlGpuFabricInfo_t", device)
    # The state is one byte. Some bindings read four, and the other three are padding.
    return {"state": info.state & 0xFF, "status": info.status}


def _retired_pages(device: object) -> dict[str, object]:
    return {
        "pending": bool(query("nvmlDeviceGetRetiredPagesPendingStatus", device)),
        "count": sum(len(query("nvmlDeviceGetRetiredPages", device, cause)) for cause in (0, 1)),
    }


def _row_remaps(device: object) -> dict[str, object]:
    correctable, uncorrectable, pending, failed = query("nvmlDeviceGetRemappedRows", device)
    return {
        "correctable": correctable,
        "uncorrectable": uncorrectable,
        "pending": bool(pending),
        "failed": bool(failed),
    }


def _pcie(device: object) -> dict[str, int | None]:
    return {
        "generation": query("nvmlDeviceGetCurrPcieLinkGeneration", device),
        "width": query("nvmlDeviceGetCurrPcieLinkWidth", device),
        "max_generation": query("nvmlDeviceGetMaxPcieLinkGeneration", device),
        "max_width": query("nvmlDeviceGetMaxPcieLinkWidth", device),
        "replays": optional("nvmlDeviceGetPcieReplayCounter", device),
    }


def _nvlinks(device: object) -> dict[str, object]:
    up: list[int] = []
    down: list[int] = []
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        active = optional("nvmlDeviceGetNvLinkState", device, link)
        if active is not None:
            asleep = not active and _link_field(device, _FIELD_NVLINK_STATE, link) == _NVLINK_ASLEEP
            (up if active or asleep else down).append(link)
    if not up and not down:
        raise NvmlError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return {"up": up, "down": down, "crc_errors_per_second": _crc_rate(device, up)}


def _crc_rate(device: object, links: list[int]) -> float | None:
    """The counters hold all of history, so only their growth says anything about now."""
    began, before = time.monotonic(), _crc_counts(device, links)
    if not any(before.values()):
        return 0.0 if before else None
    time.sleep(_SECOND_LOOK)
    after = _crc_counts(device, list(before))
    growth = max((count - before[link] for link, count in after.items()), default=0)
    return growth / (time.monotonic() - began)


def _crc_counts(device: object, links: list[int]) -> dict[int, int]:
    counts = {}
    for link in links:
        count = _link_field(device, _FIELD_NVLINK_CRC, link)
        if count is None:
            flits = pynvml.NVML_NVLINK_ERROR_DL_CRC_FLIT
            count = optional("nvmlDeviceGetNvLinkErrorCounter", device, link, flits)
        if count is not None:
            counts[link] = count
    return counts


def _link_field(device: object, field_id: int, link: int) -> int | None:
    try:
        return int(field(device, field_id, link))
    except NvmlError:
        return None
