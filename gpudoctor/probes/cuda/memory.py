"""Allocate a device's free memory, and write and verify every byte of it."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable

from gpudoctor.probes.cuda.api import (
    OUT_OF_MEMORY,
    Context,
    CudaError,
    Stopwatch,
    allocate,
    call,
    download,
    free_bytes,
    reports_failure,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.records import ActiveTest, BadWord, MemoryResult
from gpudoctor.system.driver_use import has_opened_driver

_PAGE = 2 << 20
_CELL = 16
_FAULT_RECORD = struct.Struct("<4Q")  # as memory.ptx lays it out
_PROOF_SIZE = 4096
_CALLERS_CONTEXT = 1 << 30


class MemoryWanted(Exception):
    """The context's caller is starting CUDA, so the test has given the memory back."""


@reports_failure
def sweep(test: ActiveTest, ordinal: int, limit: int | None, spare: int) -> None:
    try:
        memory = MemoryTest(contexts[ordinal].enter(), limit, spare)
        memory.pattern_and_inverse()
        test.memory = memory.result()
    except MemoryWanted:
        test.displaced = True


@reports_failure
def march(test: ActiveTest, ordinal: int, limit: int | None, spare: int) -> None:
    try:
        memory = MemoryTest(contexts[ordinal].enter(), limit, spare)
        seconds = memory.march_c_minus()
    except MemoryWanted:
        test.displaced = True
        return
    test.march, test.march_rate = memory.result(), round(10 * memory.size / seconds)
    memory.free()


class MemoryTest:
    def __init__(self, context: Context, limit: int | None, spare: int = 0) -> None:
        """Take all free memory less `spare`, or with a `limit` only a small part of it."""
        self._context, self._caller = context, context.caller if limit is None else None
        self.beside_each_pass: Callable[[], None] = lambda: None
        self._regions: list[tuple[int, int]] = []
        # A new seed each time, so that what an earlier run left behind cannot pass.
        self._seed = int.from_bytes(os.urandom(8), "little")
        self._faults = allocate(_FAULT_RECORD.size)
        self._stopwatch = Stopwatch()
        self._prove_errors_are_seen()
        self._free = free_bytes()
        if self._caller:  # its context may be made before we have noticed and let go
            self._free -= min(_CALLERS_CONTEXT, self._free // 8)
        wanted = self._free - spare if limit is None else min(limit, self._free // 4)
        self._give_way()
        self._regions = _allocate_up_to(max(_PAGE, wanted))
        self.size = sum(size for _, size in self._regions)
        self._fastest = {"fill": float("inf"), "verify": float("inf")}

    def pattern_and_inverse(self) -> None:
        for seed in (self._seed, ~self._seed):
            self._whole_pass("fill", seed)
            self._whole_pass("verify", seed, self._faults)

    def march_c_minus(self) -> float:
        """w0; up r0 w1; up r1 w0; down r0 w1; down r1 w0; r0. Returns the seconds that it took.

        The pattern and its inverse stand for 0 and 1. Thousands of cells are in flight at once,
        so the order holds between distant addresses, not between neighbours.
        """
        seconds = self._whole_pass("fill", self._seed)
        for step in (_CELL, -_CELL):
            for seed in (self._seed, ~self._seed):
                self._begin_pass()
                for base, size in sorted(self._regions, reverse=step < 0):
                    start = base if step > 0 else base + size - _CELL
                    self._launch("flip", start, size, seed, self._faults, step)
                seconds += self._stopwatch.stop()
        return seconds + self._whole_pass("verify", self._seed, self._faults)

    def free(self) -> None:
        for base, _ in self._regions:
            call("cuMemFree_v2", base)

    def result(self) -> MemoryResult:
        count, address, expected, actual = self._read_faults()
        return MemoryResult(
            free=self._free,
            verified=self.size,
            bad_words=count,
            first_bad=self._describe(address, expected, actual) if count else None,
            write_rate=round(self.size / self._fastest["fill"]),
            read_rate=round(self.size / self._fastest["verify"]),
        )

    def _give_way(self) -> None:
        if self._caller and has_opened_driver(self._caller):
            self.free()
            raise MemoryWanted

    def _begin_pass(self) -> None:
        self._give_way()
        self.beside_each_pass()
        self._stopwatch.start()

    def _whole_pass(self, kernel: str, *arguments: int) -> float:
        self._begin_pass()
        for base, size in self._regions:
            self._launch(kernel, base, size, *arguments)
        seconds = self._stopwatch.stop()
        self._fastest[kernel] = min(self._fastest[kernel], seconds)
        return seconds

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
        for base, size in self._regions:
            if base <= address < base + size:
                offset += address - base
                break
            offset += size
        return BadWord(
            address=address,
            offset=offset,
            expected=f"{expected:#018x}",
            actual=f"{actual:#018x}",
        )


def _allocate_up_to(wanted: int) -> list[tuple[int, int]]:
    """One block if the driver will give it; otherwise ever smaller ones."""
    regions = []
    pages = chunk = wanted // _PAGE
    while chunk := min(chunk, pages):
        try:
            regions.append((allocate(chunk * _PAGE), chunk * _PAGE))
            pages -= chunk
        except CudaError as error:
            if error.code != OUT_OF_MEMORY or (chunk == 1 and not regions):
                raise
            chunk //= 2
    return regions
