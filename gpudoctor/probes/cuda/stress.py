"""March C- and known-answer arithmetic, over and over."""

from __future__ import annotations

import time

from gpudoctor.probes.cuda.api import reports_failure
from gpudoctor.probes.cuda.compute import known_answers
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.memory import MemoryTest
from gpudoctor.probes.records import ActiveTest

_ROOM_FOR_ANSWERS = 64 << 20
_running: dict[int, MemoryTest] = {}


@reports_failure
def run(test: ActiveTest, ordinal: int, limit: int | None, spare: int, seconds: float) -> None:
    """One round. The memory stays allocated for the next."""
    context, until = contexts[ordinal].enter(), time.monotonic() + seconds
    if ordinal not in _running:
        _running[ordinal] = MemoryTest(context, limit, spare + _ROOM_FOR_ANSWERS)
    while True:
        _running[ordinal].march_c_minus()
        memory, compute = _running[ordinal].result(), known_answers(context)
        if memory.bad_words or compute.wrong or time.monotonic() >= until:
            break
    test.march = memory
    if compute.wrong:
        test.compute = compute
