"""What many launches of one unit add up to. Nothing is blamed before it has been repeated."""

from __future__ import annotations

from collections import Counter

from gpudoctor.probes.cuda.units.kernel import Kernel, Launch, Outcome
from gpudoctor.probes.cuda.units.table import Unit
from gpudoctor.probes.records import UnitResult

_TRIES_WHEN_WRONG, _TRIES_WHEN_SLOW = 8, 3
_SLOW = 1.5  # times the median multiprocessor's cycles
_FEWEST_CYCLES = 50_000  # in less, a cache miss would count


class Tally:
    def __init__(self, kernel: Kernel, unit: Unit) -> None:
        self.unit, self._kernel = unit, kernel
        self.seconds = 0.0  # at the chip's highest clock, and so never too many
        self.reached: set[int] = set()
        self.mistakes: Counter[int] = Counter()
        self._round_seconds = 0.0
        self._slow: dict[int, float] = {}

    def rounds_in(self, seconds: float) -> int:
        return int(seconds / self._round_seconds) + 1

    def add(self, launch: Launch, outcome: Outcome, timed: bool = False) -> None:
        seconds = max(outcome.usual_cycles, launch.rounds) / self._kernel.chip.hertz
        self.seconds += seconds
        self._round_seconds = seconds / launch.rounds
        self.reached |= outcome.cycles.keys()
        if outcome.wrong:
            self.mistakes.update(outcome.wrong)
            for _ in range(_TRIES_WHEN_WRONG):  # with the same operands, which may be the cause
                self.mistakes.update(self._kernel.run([launch])[0].wrong)
        elif timed:
            slow = _slow(outcome)
            for _ in range(_TRIES_WHEN_SLOW if slow else 0):
                again = self._kernel.run([launch])[0]
                self.mistakes.update(again.wrong)
                slow = {
                    sm: min(slow[sm], times) for sm, times in _slow(again).items() if sm in slow
                }
            self._slow |= slow

    def result(self) -> UnitResult:
        return UnitResult(
            name=self.unit.name,
            seconds=round(self.seconds, 6),
            reached=len(self.reached),
            wrong=sorted(sm for sm, count in self.mistakes.items() if count > 1),
            wrong_once=sorted(sm for sm, count in self.mistakes.items() if count == 1),
            slow={str(sm): round(times, 2) for sm, times in sorted(self._slow.items())},
        )


def _slow(outcome: Outcome) -> dict[int, float]:
    usual = outcome.usual_cycles
    if usual < _FEWEST_CYCLES:
        return {}
    return {sm: cycles / usual for sm, cycles in outcome.cycles.items() if cycles > _SLOW * usual}
