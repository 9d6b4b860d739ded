"""The steps that store and move data, where those in steps.py compute."""

from __future__ import annotations

import struct
from string import Template

from gpudoctor.probes.cuda.api import read_kernel
from gpudoctor.probes.cuda.units.steps import LANES, WORD, Operands, Step

_MIX = 0x9E3779B9  # odd, so that multiplying by it loses no bit


class SharedMemory(Step):
    dense = False

    def ptx(self) -> list[str]:
        return read_kernel("units/shared").splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [struct.pack("<I", shared // 1024)] * len(LANES)


class Registers(Step):
    results, dense = 2, False

    def __init__(self, count: int) -> None:
        """That many in each thread. The frame needs the rest."""
        self.registers = count
        self._factors = [(2 * n + 1) * _MIX & WORD for n in range(count)]

    def ptx(self) -> list[str]:
        held = {f"%held{n}": factor for n, factor in enumerate(self._factors)}
        text = Template(read_kernel("units/registers")).substitute(
            count=len(held),
            fill="\n".join(f"mad.lo.u32 {one}, %w0, {held[one]}, %w4;" for one in held),
            read="\n".join(f"mad.lo.u32 %d0, %d0, {_MIX}, {one};" for one in held),
            invert="\n".join(f"not.b32 {one}, {one};" for one in held),
        )
        return text.splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        # Reading is linear, so each lane's sum follows from these two.
        of_factors = of_ones = 0
        for factor in self._factors:
            of_factors, of_ones = of_factors * _MIX + factor & WORD, of_ones * _MIX + 1 & WORD
        patterns = [a[lane][0] * of_factors + b[lane][0] * of_ones for lane in LANES]
        return [struct.pack("<2I", -one - of_ones & WORD, one & WORD) for one in patterns]


class Tma(Step):
    dense = timed = False
    cluster, scratch = 2, 4096

    def __init__(self, space: str) -> None:
        """`space` is what the copy into shared memory calls its destination."""
        self._space = space

    def ptx(self) -> list[str]:
        return Template(read_kernel("units/tma")).substitute(space=self._space).splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [struct.pack("<5I", *a[lane], *b[lane], a[lane][0]) for lane in LANES]


class L2Cache(Step):
    dense = timed = False
    reads_working_set = True

    def ptx(self) -> list[str]:
        return read_kernel("units/l2").splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [struct.pack("<I", a[lane][0]) for lane in LANES]
