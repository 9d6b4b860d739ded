"""Sustained load on the tensor cores, with every result checked. It needs no torch."""

from __future__ import annotations

import time
from functools import cache

from gpudoctor.probes.cuda.api import (
    Context,
    CudaError,
    Stopwatch,
    call,
    new_stream,
    reports_failure,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.units.kernel import NOT_COMPILED, Chip, Kernel, Launch, cannot_compile
from gpudoctor.probes.cuda.units.table import loads_of
from gpudoctor.probes.cuda.units.tally import Tally
from gpudoctor.probes.records import ActiveTest, LoadResult, UnitResult

_BURST = 0.2  # seconds, at the full level
_LAUNCH_SECONDS = 0.02  # a display waits for the whole of one
_BATCH = 5
_FIRST_ROUNDS = 4


@reports_failure
def burst(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    run(test, ordinal, False, _BURST)


@reports_failure
def run(test: ActiveTest, ordinal: int, fp8: bool, seconds: float) -> None:
    """One round. The counts stay for the next."""
    if load := load_on(contexts[ordinal].enter(), fp8):
        load.run(seconds)
        load.report(test)
    elif not fp8:
        unit = UnitResult(name="fma-fp32", not_run=NOT_COMPILED)
        test.load = LoadResult(unit=unit, multiprocessors=0, rate=None)


class Load:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.tally = Tally(self._kernel, self._kernel.units[0])
        self._stream = new_stream()
        self._stopwatch = Stopwatch(self._stream)
        self._running: list[Launch] = []
        self._operations, self._seconds = 0, 0.0
        first = Launch(self.tally.unit, _FIRST_ROUNDS, 1)
        self.tally.add(first, self._kernel.run([first])[0])

    def run(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.tally.mistakes and time.monotonic() < until:
            self.start(_BATCH, _LAUNCH_SECONDS)
            self._seconds += self._stopwatch.stop()
            self._operations += sum(map(self._kernel.operations, self._running))
            self.finish()

    def start(self, count: int, seconds: float) -> None:
        """Queue that many launches of that length, beside whatever else the GPU is given."""
        rounds = self.tally.rounds_in(seconds)
        self._running = [Launch(self.tally.unit, rounds, 1) for _ in range(count)]
        self._kernel.clear(self._running)
        call("cuCtxSynchronize")  # the stream would not wait for that
        self._stopwatch.start()
        self._kernel.start(self._running, self._stream)

    def finish(self) -> None:
        launches, self._running = self._running, []
        outcomes = self._kernel.finish(launches) if launches else []
        for launch, outcome in zip(launches, outcomes, strict=True):
            if not self.tally.mistakes:
                self.tally.add(launch, outcome)

    def report(self, test: ActiveTest) -> None:
        result = LoadResult(
            unit=self.tally.result(),
            multiprocessors=self._kernel.chip.multiprocessors,
            rate=round(self._operations / self._seconds) if self._operations else None,
        )
        if self.tally.unit.name == "tensor-fp8":
            test.fp8_load = result
        else:
            test.load = result


@cache
def load_on(context: Context, fp8: bool) -> Load | None:
    """The best that the driver can compile."""
    chip = Chip(context.device)
    # Over half of the shared memory spreads the blocks, and leaves room for the memory test's.
    shared = chip.shared if chip.capability < 70 else chip.shared // 2 + 2048 & ~1023
    for unit in loads_of(chip.capability, chip.name, fp8):
        try:
            if unit.cuda <= chip.cuda:
                return Load(Kernel(context, chip, [unit], shared, _BATCH))
        except CudaError as error:
            if not cannot_compile(error):
                raise
    return None
