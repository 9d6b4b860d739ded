"""Error counters that grew while the full or stress level tested a GPU."""

from gpudoctor.model.gpu import Gpu

_COUNTERS = ("corrected_errors", "pcie_replays", "nvlink_errors", "nvlink_recoveries")


def growth(gpu: Gpu) -> dict[str, int]:
    pairs = {
        name: (getattr(gpu.errors_before, name, None), getattr(gpu.errors_after, name, None))
        for name in _COUNTERS
    }
    return {
        name: after - before
        for name, (before, after) in pairs.items()
        if before is not None and after is not None and after > before
    }


def seconds_counted(gpu: Gpu) -> float:
    before, after = gpu.errors_before, gpu.errors_after
    return max(1.0, after.at - before.at) if before and after else 1.0
