"""March C-, tensor-core load and host copies at once, with every unit proved between marches."""

from __future__ import annotations

import time
from functools import cache

from gpudoctor.probes.cuda.api import Context, reports_failure
from gpudoctor.probes.cuda.compute import every_unit
from gpudoctor.probes.cuda.copies import Traffic
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.load import load_on
from gpudoctor.probes.cuda.memory import MemoryTest, MemoryWanted
from gpudoctor.probes.records import ActiveTest

_ROOM = 64 << 20  # for the answers, and for the copies between GPUs
# Beside each pass over the memory: seconds of tensor-core load, and copies to the host and back.
_BESIDE_ALL_MEMORY, _BESIDE_A_LITTLE = (0.08, 8), (0.02, 1)


@reports_failure
def mixed(test: ActiveTest, ordinal: int, limit: int | None, spare: int, seconds: float) -> None:
    """One round. The memory stays allocated for the next."""
    context, until = contexts[ordinal].enter(), time.monotonic() + seconds
    try:
        mix = _mix_on(context, limit, spare)
        while mix.march(test) and time.monotonic() < until:
            pass
    except MemoryWanted:
        test.displaced = True


class _Mix:
    def __init__(self, context: Context, limit: int | None, spare: int) -> None:
        self._context, self._load, self._traffic = context, load_on(context, False), Traffic()
        self._seconds, self._trips = _BESIDE_A_LITTLE if limit else _BESIDE_ALL_MEMORY
        every_unit(context, brief=True)  # its kernels need memory too
        self._memory = MemoryTest(context, limit, spare + _ROOM)
        self._memory.beside_each_pass = self._queue_the_rest

    def _queue_the_rest(self) -> None:
        if self._load:
            self._load.finish()
            self._load.start(1, self._seconds)
        self._traffic.start(self._trips)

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
