"""The units that can be tested, and which of them a chip has."""

from __future__ import annotations

import re

from gpudoctor.probes.cuda.units import formats, steps, storage

# The PTX that each version of CUDA's driver first compiled.
PTX_VERSIONS = {
    9000: "6.0", 10010: "6.4", 10020: "6.5", 11000: "7.0", 12000: "8.0", 12040: "8.4", 12080: "8.7"
}  # fmt: skip
_HOPPER = 90
# Data-centre Blackwell and Thor turn mma.sync's fp8 into fp16, as Hopper does.
FP8_ONLY_BY_TCGEN05 = range(100, 120)
_FP64_TENSOR_CORES = (80, 90, 100)  # other chips run the instruction on their few fp64 units
_SPLIT_L2 = (80, 90, 100, 103)
_TURING_WITHOUT_TENSOR_CORES = r"GTX|MX|\bT\d{3,4}\b"


class Unit:
    def __init__(
        self, name: str, numbers: formats.Format, step: steps.Step, target: str, cuda: int = 9000
    ) -> None:
        """`target` and `cuda` are the oldest architecture and driver that can run the step."""
        self.name, self.numbers, self.step = name, numbers, step
        self.target, self.cuda = target, cuda

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("tensor-")


_FMA = Unit("fma-fp32", formats.FP32, steps.Fma("f32"), "50")
_FROM_PASCAL = (
    _FMA,
    Unit("fma-fp64", formats.FP64, steps.DoubleFma(), "50"),
    Unit("fma-fp16", formats.FP16, steps.Fma("f16x2"), "53"),
    Unit("integer", formats.WORD, steps.Integer(), "50"),
    Unit("special", formats.POSITIVE_FP32, steps.SpecialFunctions(), "50"),
    Unit("shared", formats.WORD, storage.SharedMemory(), "50"),
    Unit("shuffle", formats.WORD, steps.Shuffles(), "50"),
    Unit("atomic", formats.WORD, steps.Atomics(), "50"),
)
_VOLTA = (Unit("tensor-fp16", formats.FP16, steps.VoltaMma(), "70", 10010),)
_TURING = (
    Unit("tensor-fp16", formats.FP16, steps.Mma(16, 8, "f16", 2, 1), "75", 10020),
    Unit("tensor-int8", formats.INT8, steps.Mma(8, 16, "s8", 1, 1), "75", 10020),
)
_AMPERE = (
    Unit("tensor-bf16", formats.BF16, steps.Mma(16, 16, "bf16", 4, 2), "80", 11000),
    Unit("tensor-fp16", formats.FP16, steps.Mma(16, 16, "f16", 4, 2), "80", 11000),
    Unit("tensor-tf32", formats.FP32, steps.Mma(16, 8, "tf32", 4, 2), "80", 11000),
    Unit("tensor-int8", formats.INT8, steps.Mma(16, 32, "s8", 4, 2), "80", 11000),
)
_FP64 = Unit("tensor-fp64", formats.FP64, steps.DoubleMma(), "80", 11000)
_FP8 = Unit("tensor-fp8", formats.FP8, steps.Mma(16, 32, "e4m3", 4, 2), "89", 12040)
# Hopper turns mma.sync's fp8 into fp16. Only wgmma reaches its fp8 multipliers.
_HOPPER_FP8 = Unit("tensor-fp8", formats.FP8, steps.Wgmma(32, 32, "e4m3"), "90a", 12000)
# Training uses wgmma, and older kernels still use mma.sync.
_HOPPER_BF16 = Unit("tensor-bf16", formats.BF16, steps.MmaAndWgmma(), "90a", 12000)
_HOPPER_LOAD = Unit("tensor-bf16", formats.BF16, steps.Wgmma(256, 16, "bf16"), "90a", 12000)
_HOPPER_FP8_LOAD = Unit("tensor-fp8", formats.FP8, steps.Wgmma(256, 32, "e4m3"), "90a", 12000)
_REGISTERS = Unit("registers", formats.WORD, storage.Registers(240), "50")  # of a thread's 255
_L2 = Unit("l2", formats.WORD, storage.L2Cache(), "50")
# Hopper's first drivers know only the first form. With it, a GeForce Blackwell's driver would
# allocate gigabytes for a fallback.
_HOPPER_TMA = Unit("tma", formats.WORD, storage.Tma("shared::cluster"), "90", 12000)
_TMA = Unit("tma", formats.WORD, storage.Tma("shared::cta"), "90", 12080)


def units_of(capability: int, name: str) -> list[Unit]:
    """`capability` is 86 for 8.6."""
    if capability < 60:
        return []
    units = [*_tensor_units(capability, name), *_FROM_PASCAL, _REGISTERS]
    if capability >= _HOPPER:
        units.append(_HOPPER_TMA if capability == _HOPPER else _TMA)
    return [*units, _L2]


def kernels_of(units: list[Unit]) -> list[list[Unit]]:
    """The units share one kernel, but a step that fills the registers leaves the others none."""
    together = [unit for unit in units if not unit.step.registers]
    return list(filter(None, [together, *([unit] for unit in units if unit.step.registers)]))


def cache_share(capability: int) -> float:
    """How much of the L2 cache's size a working set can have, and stay in it.

    Each half of a split cache keeps a copy of what it reads from the other, so there half fills it.
    """
    return 0.52 if capability in _SPLIT_L2 else 0.75


def loads_of(capability: int, name: str, fp8: bool) -> list[Unit]:
    """What could carry a sustained load, the best first."""
    tensor = _tensor_units(capability, name)
    if capability == _HOPPER:
        return [_HOPPER_FP8_LOAD] if fp8 else [_HOPPER_LOAD, _AMPERE[0], _FMA]
    return [unit for unit in tensor if unit is _FP8] if fp8 else [*tensor[:1], _FMA]


def _tensor_units(capability: int, name: str) -> list[Unit]:
    if capability < 70 or (capability == 75 and re.search(_TURING_WITHOUT_TENSOR_CORES, name)):
        return []
    if capability < 80:
        return list(_VOLTA if capability < 75 else _TURING)
    units = [_HOPPER_BF16 if capability == _HOPPER else _AMPERE[0], *_AMPERE[1:]]
    if capability >= 89 and capability not in FP8_ONLY_BY_TCGEN05:
        units.append(_HOPPER_FP8 if capability == _HOPPER else _FP8)
    if capability in _FP64_TENSOR_CORES:
        units.append(_FP64)
    return units
