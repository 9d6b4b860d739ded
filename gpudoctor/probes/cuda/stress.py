"""March C-, tensor-core load and host copies at once, with every unit proved between marches."""

from __future__ import annotations

import time
from functools import cache

from gpudoctor.probes.cuda.api import Context, reports_failure
from gpudoctor.probes.cuda.compute import every_unit
from gpudoctor.probes.cuda.copies import Traffic
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.hold import MemoryWanted
from gpudoctor.probes.cuda.load import load_on
from gpudoctor.probes.cuda.memory import memory_test_on
from gpudoctor.probes.records import ActiveTest

# Beside each slice of the memory: seconds of tensor-core load, and one copy to the host and back.
# A job that is starting waits for them to end, and so does a display.
_LOAD_SECONDS = 0.01


@reports_failure
def prepare(test: ActiveTest, ordinal: int) -> None:
    """Take the memory that the kernels and copies need, before the free memory is noted."""
    _mix_on(contexts[ordinal].enter())


@reports_failure
def mixed(test: ActiveTest, ordinal: int, limit: int | None, seconds: float) -> None:
    """One round. The memory stays allocated for the next."""
    mix, until = _mix_on(contexts[ordinal].enter()), time.monotonic() + seconds
    try:
        mix.hold_memory(limit)
        while mix.march(test) and time.monotonic() < until:
            pass
    except MemoryWanted:
        mix.give_way(test)


class _Mix:
    def __init__(self, context: Context) -> None:
        self._context, self._load, self._traffic = context, load_on(context, False), Traffic()
        every_unit(context, brief=True)
        self._memory = memory_test_on(context)
        self._memory.beside_each_slice = self._queue_the_rest
        self._limit: int | None = 0  # of the memory that is held; 0 while none is

    def hold_memory(self, limit: int | None) -> None:
        if self._limit != limit:
            self._memory.hold.release()
            self._memory.take(limit)
            self._limit = limit

    def give_way(self, test: ActiveTest) -> None:
        self._limit = 0
        if not self._memory.gives_way(test):
            test.march = self._memory.result()

    def _queue_the_rest(self) -> None:
        if self._load:
            self._load.finish()
            self._load.start(1, _LOAD_SECONDS)
        self._traffic.start()

    def march(self, test: ActiveTest) -> bool:
        """Returns whether all was right."""
        self._memory.march_c_minus()
        if self._load:
            self._load.finish()
            self._load.report(test)
        memory = test.march = self._memory.result()
        copy, compute = self._traffic.result(), every_unit(self._context)
        if copy.first_wrong is not None:
            test.copy = copy
        miscounted = compute.wrong or any(unit.wrong or unit.wrong_once for unit in compute.units)
        if miscounted:
            test.compute = compute
        wrong = miscounted or memory.bad_words or (self._load and self._load.tally.mistakes)
        return not wrong and copy.first_wrong is None


_mix_on = cache(_Mix)
