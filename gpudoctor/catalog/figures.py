"""The keys of a report's `figures`."""

from typing import NamedTuple

from gpudoctor.text.units import rate_text


class Figure(NamedTuple):
    label: str
    unit: str
    # The share of a good node's that is still normal. None where more is not better.
    margin: float | None = None

    def text(self, value: float) -> str:
        if self.unit == "B/s":
            return rate_text(value)
        return f"{value / 1e12:,.1f} TFLOP/s" if self.unit == "op/s" else f"{value:,.0f}{self.unit}"


FIGURES = {
    "memory_rate": Figure("memory bandwidth", "B/s", 0.85),
    "march_rate": Figure("March C- rate", "B/s", 0.85),
    # These four also depend on the host, and vary more from run to run.
    "to_device_rate": Figure("copy rate to the GPU", "B/s", 0.7),
    "from_device_rate": Figure("copy rate from the GPU", "B/s", 0.7),
    "nccl_bus_rate": Figure("NCCL bus bandwidth", "B/s", 0.7),
    "network_bus_rate": Figure("bus bandwidth between hosts", "B/s", 0.7),  # of --distributed
    "tensor_rate": Figure("tensor-core rate", "op/s", 0.85),
    "fp8_rate": Figure("fp8 rate", "op/s", 0.85),
    "peak_power": Figure("peak power", " W", 0.85),
    "power_limit": Figure("power limit", " W", 0.95),
    "stress_seconds": Figure("time under stress", " s"),
    "peak_temperature": Figure("peak temperature", " C"),
    "corrected_errors": Figure("new corrected ECC errors", ""),
    "pcie_replays": Figure("new PCIe replays", ""),
    "nvlink_errors": Figure("new NVLink errors", ""),
    "nvlink_recoveries": Figure("new NVLink retrainings", ""),
}
