"""NVML's health readings for one GPU."""

import time
from ctypes import byref
from typing import Any

import pynvml

from gpudoctor.probes.nvml.api import (
    about_a_gpu,
    field,
    handle,
    optional,
    put_each,
    query,
    query_first,
)
from gpudoctor.probes.nvml.links import read_fabric, read_nvlinks

_FIELD_RECOVERY_ACTION = 230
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
        nvlinks=lambda: read_nvlinks(device),
        fabric=lambda: read_fabric(device),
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


def _sram_status(device: object) -> Any:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    query("nvmlDeviceGetSramEccErrorStatus", device, byref(status))
    return status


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
