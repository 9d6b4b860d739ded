"""Allocate a device's free memory, and write and verify every byte of it."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from functools import cache

from gpudoctor.probes.cuda.api import (
    Context,
    CudaError,
    Event,
    allocate,
    call,
    download,
    reports_failure,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.hold import PAGE, Hold, MemoryWanted
from gpudoctor.probes.records import ActiveTest, BadWord, MemoryResult

_CELL = 16
_FAULT_RECORD = struct.Struct("<4Q")  # as memory.ptx lays it out
_PROOF_SIZE = 4096
# A pass is queued in slices of a few milliseconds, so that the memory can be freed at any moment.
SLICES = 16
_SMALLEST_SLICE = 256 << 20


@reports_failure
def note_free_memory(test: ActiveTest, ordinal: int) -> None:
    memory_test_on(contexts[ordinal].enter()).hold.note_free_memory()


@reports_failure
def sweep(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    memory = memory_test_on(contexts[ordinal].enter())
    try:
        memory.take(limit)
        memory.pattern_and_inverse()
    except MemoryWanted:
        if memory.gives_way(test):
            return
    test.memory = memory.result()
    memory.hold.release()


@reports_failure
def march(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    memory = memory_test_on(contexts[ordinal].enter())
    try:
        memory.take(limit)
        seconds = memory.march_c_minus()
        test.march_rate = round(10 * memory.hold.size / seconds)
    except MemoryWanted:
        if memory.gives_way(test):
            return
    test.march = memory.result()
    memory.hold.release()


class MemoryTest:
    def __init__(self, context: Context) -> None:
        """All that needs device memory is done here, before the free memory is noted."""
        self._context = context
        self.beside_each_slice: Callable[[], None] = lambda: None
        self._faults = allocate(_FAULT_RECORD.size)
        self._marks = [(Event(), Event()) for _ in range(2)]
        self._slices: list[tuple[int, int]] = []
        self._rates: dict[str, float] = {}
        # A new seed each time, so that what an earlier run left behind cannot pass.
        self._seed = int.from_bytes(os.urandom(8), "little")
        self._prove_errors_are_seen()
        context.kernel("memory", "flip")  # the driver loads a kernel when it is first asked for
        self.hold = Hold(context)

    def take(self, limit: int | None) -> None:
        """All the free memory, or with a `limit` only a small part of it."""
        if limit is None:
            self.hold.take_all()
        else:
            self.hold.take_a_little(limit)
        most = max(_SMALLEST_SLICE, -(-self.hold.size // (SLICES * PAGE)) * PAGE)
        with self.hold.in_use():
            self._slices = [
                (base + offset, min(most, size - offset))
                for base, size in sorted(self.hold.regions)
                for offset in range(0, size, most)
            ]
        self._rates = {"fill": 0.0, "verify": 0.0, "flip": 0.0}

    def gives_way(self, test: ActiveTest) -> bool:
        """Handle `MemoryWanted`. Words that were already found wrong are still reported."""
        test.gave_way = is_clean = not self._read_faults()[0]
        return is_clean

    def pattern_and_inverse(self) -> None:
        for seed in (self._seed, ~self._seed):
            self._pass("fill", seed)
            self._pass("verify", seed, self._faults)

    def march_c_minus(self) -> float:
        """w0; up r0 w1; up r1 w0; down r0 w1; down r1 w0; r0. Returns the seconds that it took.

        The pattern and its inverse stand for 0 and 1. Thousands of cells are in flight at once,
        so the order holds between distant addresses, not between neighbours.
        """
        seconds = self._pass("fill", self._seed)
        for step in (_CELL, -_CELL):
            for seed in (self._seed, ~self._seed):
                seconds += self._pass("flip", seed, self._faults, step, downward=step < 0)
        return seconds + self._pass("verify", self._seed, self._faults)

    def result(self) -> MemoryResult:
        count, address, expected, actual = self._read_faults()
        return MemoryResult(
            free=self.hold.free,
            room=self.hold.room,
            verified=self.hold.size,
            bad_words=count,
            first_bad=self._describe(address, expected, actual) if count else None,
            write_rate=round(self._rates["fill"]),
            read_rate=round(self._rates["verify"]),
        )

    def _pass(self, kernel: str, *arguments: int, downward: bool = False) -> float:
        """Keeps one slice queued behind the one that runs. Returns the seconds that it took."""
        rates, queued = [], []
        for number, (base, size) in enumerate(self._slices[:: -1 if downward else 1]):
            self.beside_each_slice()
            begin, end = self._marks[number % 2]
            with self.hold.in_use():
                begin.record()
                self._launch(kernel, base + size - _CELL if downward else base, size, *arguments)
                end.record()
            queued.append((size, begin, end))
            if number:
                rates.append(_rate(*queued.pop(0)))
        call("cuCtxSynchronize")
        rates.append(_rate(*queued.pop()))
        # The median, because a busy host may queue a slice late.
        rate = sorted(rates)[len(rates) // 2]
        self._rates[kernel] = max(self._rates[kernel], rate)
        return self.hold.size / rate

    def _launch(self, kernel: str, start: int, size: int, *arguments: int) -> None:
        cells = size // _CELL
        threads = cells // 2 if kernel == "verify" else cells
        self._context.launch("memory", kernel, threads, start, cells, *arguments)

    def _read_faults(self) -> tuple[int, ...]:
        return _FAULT_RECORD.unpack(download(self._faults, _FAULT_RECORD.size))

    def _prove_errors_are_seen(self) -> None:
        """A verify kernel that silently did nothing would pass any GPU, so make it fail once."""
        scratch = allocate(_PROOF_SIZE)
        call("cuMemsetD8_v2", self._faults, 0, _FAULT_RECORD.size)
        self._launch("fill", scratch, _PROOF_SIZE, self._seed)
        self._launch("verify", scratch, _PROOF_SIZE, ~self._seed, self._faults)
        call("cuCtxSynchronize")
        if self._read_faults()[0] != _PROOF_SIZE // 8:
            raise CudaError("the verify kernel", None, "planted errors left unreported")
        call("cuMemsetD8_v2", self._faults, 0, _FAULT_RECORD.size)
        call("cuMemFree_v2", scratch)

    def _describe(self, address: int, expected: int, actual: int) -> BadWord:
        wrong_bits = expected ^ actual
        address += max(0, (wrong_bits & -wrong_bits).bit_length() - 1) // 8
        offset = 0
        for base, size in self._slices:
            if base <= address < base + size:
                offset += address - base
                break
            offset += size
        return BadWord(
            address=address, offset=offset, expected=f"{expected:#018x}", actual=f"{actual:#018x}"
        )


def _rate(size: int, begin: Event, end: Event) -> float:
    end.wait()
    return size / end.seconds_since(begin)


memory_test_on = cache(MemoryTest)
