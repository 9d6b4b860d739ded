"""Compile the units' kernel for a chip, launch it, and read what each block recorded."""

from __future__ import annotations

import os
import struct
from collections import Counter
from copy import copy
from ctypes import c_void_p
from functools import cache

from gpudoctor.probes.cuda import api
from gpudoctor.probes.cuda.api import CudaError, allocate, ask_int, call
from gpudoctor.probes.cuda.units.source import known_round, ptx_of, result_words
from gpudoctor.probes.cuda.units.table import Unit, cache_share

NEVER_RAN = -1  # in place of a multiprocessor
MOST_SPREAD = 8
NOT_COMPILED = "the driver could not compile the test"
_RECORD = struct.Struct("<4I")  # as frame.ptx lays it out
_KNOWN_SIZE = 1024
_TILE = 4096  # as in l2.ptx
_REPEATS = 32  # of a step, in a dense round
_LOCAL_BYTES, _REGISTERS, _MOST_DYNAMIC_SHARED = 3, 4, 8  # attributes of a kernel
# An invalid image, no binary for the GPU, invalid PTX, no compiler, PTX too new, JIT disabled.
_CANNOT_COMPILE = (200, 209, 218, 221, 222, 223)

# One worker serves every GPU, and they can share the host's sums.
known_round_once = cache(known_round)


class Chip:
    def __init__(self, device: int) -> None:
        def attribute(number: int) -> int:
            return ask_int("cuDeviceGetAttribute", number, device)

        self.name = api.ask_text("cuDeviceGetName", device)
        self.cuda = ask_int("cuDriverGetVersion")
        self.capability = 10 * attribute(api.MAJOR) + attribute(api.MINOR)
        self.multiprocessors = attribute(api.MULTIPROCESSOR_COUNT)
        self.hertz = 1000 * attribute(api.KILOHERTZ)
        # CUDA chooses where blocks run, but those that take all the shared memory must spread out.
        # Before Volta that takes two for each multiprocessor.
        self.blocks, self.shared = self.multiprocessors, attribute(api.SHARED_PER_BLOCK)
        if self.capability < 70:
            self.blocks *= 2
            self.shared = attribute(api.SHARED_PER_MULTIPROCESSOR) // 2
        tiles = int(attribute(api.L2_CACHE_SIZE) * cache_share(self.capability)) // _TILE
        self.working_set = max(1, tiles) * _TILE


class Launch:
    def __init__(self, unit: Unit, rounds: int, dense_share: float, spread: int = 1) -> None:
        """With a `spread`, that many times the blocks that it takes to fill the chip."""
        self.unit, self.rounds, self.spread = unit, rounds, spread
        self.dense_from = 1 + rounds - int(rounds * dense_share)
        self.seed = int.from_bytes(os.urandom(8), "little")

    def inverse(self) -> Launch:
        other = copy(self)
        other.seed = ~self.seed
        return other


class Outcome:
    """One launch, compared with the host's answer and with the other blocks'."""

    def __init__(self, records: list[tuple[int, ...]]) -> None:
        digests = Counter([digest for digest, right, _, _ in records if right])
        usual, votes = max(digests.items(), key=lambda pair: pair[1], default=(0, 0))
        agreed = (usual, api.THREADS_PER_BLOCK) if 2 * votes > digests.total() else None
        self.wrong = {record[2] - 1 for record in records if record[:2] != agreed}
        self.cycles = {place - 1: cycles for _, _, place, cycles in records if place}
        self.usual_cycles = sorted([0, *self.cycles.values()])[(len(self.cycles) + 1) // 2]


class Kernel:
    def __init__(
        self, context: api.Context, chip: Chip, units: list[Unit], shared: int, most_launches: int
    ) -> None:
        """Raises `CudaError` if the driver cannot compile it."""
        self._context, self.chip, self.units, self._shared = context, chip, units, shared
        self._function = api.find_kernel(api.load_module(ptx_of(units)), "units")
        if chip.capability >= 70:
            call("cuFuncSetAttribute", self._function, _MOST_DYNAMIC_SHARED, shared)
        known = b"".join(known_round_once(unit, result_words(units), shared) for unit in units)
        blocks = MOST_SPREAD * chip.blocks
        scratch = max(
            chip.working_set if unit.step.reads_working_set else blocks * unit.step.scratch
            for unit in units
        )
        self._scratch = allocate(scratch + len(known) + blocks * most_launches * _RECORD.size)
        self._known = self._scratch + scratch
        self._records = self._known + len(known)
        api.upload(self._known, known)

    def holds_in_registers(self, count: int) -> bool:
        """Whether the compiler gave each thread that many, and moved none of them to memory."""
        has = ask_int("cuFuncGetAttribute", _REGISTERS, self._function)
        return has >= count and not ask_int("cuFuncGetAttribute", _LOCAL_BYTES, self._function)

    def run(self, launches: list[Launch]) -> list[Outcome]:
        self.clear(launches)
        self.start(launches)
        return self.finish(launches)

    def clear(self, launches: list[Launch]) -> None:
        call("cuMemsetD8_v2", self._records, 0, sum(map(self._size, launches)))

    def start(self, launches: list[Launch], stream: c_void_p | None = None) -> None:
        records = self._records
        for one in launches:
            index, numbers = self.units.index(one.unit), one.unit.numbers
            if one.unit.step.reads_working_set:
                cells = self.chip.working_set // 16
                self._context.launch("memory", "fill", cells, self._scratch, cells, one.seed)
            api.launch(
                self._function,
                one.spread * self.chip.blocks,
                *(index, records, self._known + index * _KNOWN_SIZE, self._scratch),
                *(one.seed, one.rounds, one.dense_from, _REPEATS, numbers.keep, numbers.offset),
                self.chip.working_set,
                shared=self._shared,
                stream=stream,
                # Clusters may leave a multiprocessor out, so a launch that must reach it has none.
                cluster=one.unit.step.cluster if one.spread == 1 else 1,
            )
            records += self._size(one)

    def finish(self, launches: list[Launch]) -> list[Outcome]:
        call("cuCtxSynchronize")
        data, outcomes = api.download(self._records, sum(map(self._size, launches))), []
        for size in map(self._size, launches):
            outcomes.append(Outcome(list(_RECORD.iter_unpack(data[:size]))))
            data = data[size:]
        return outcomes

    def operations(self, launch: Launch) -> int:
        dense = 1 + launch.rounds - launch.dense_from
        warps = launch.spread * self.chip.blocks * api.THREADS_PER_BLOCK // 32
        return warps * (launch.dense_from + dense * _REPEATS) * launch.unit.step.operations

    def _size(self, launch: Launch) -> int:
        return launch.spread * self.chip.blocks * _RECORD.size


def why_not_compiled(chip: Chip, unit: Unit) -> str | None:
    if unit.cuda > chip.cuda:
        return f"it takes a driver for CUDA {unit.cuda // 1000}.{unit.cuda % 1000 // 10}"
    try:
        api.load_module(ptx_of([unit]))
    except CudaError as error:
        if not cannot_compile(error):
            raise
        return f"{NOT_COMPILED}: {error.name}"
    return None


def cannot_compile(error: CudaError) -> bool:
    return error.code in _CANNOT_COMPILE
