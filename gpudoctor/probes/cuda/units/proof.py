"""Every unit of a chip, for a few milliseconds each."""

from __future__ import annotations

from gpudoctor.probes.cuda.api import CudaError
from gpudoctor.probes.cuda.units.kernel import (
    MOST_SPREAD,
    NOT_COMPILED,
    Chip,
    Kernel,
    Launch,
    cannot_compile,
    known_round_once,
    why_not_compiled,
)
from gpudoctor.probes.cuda.units.source import result_words
from gpudoctor.probes.cuda.units.table import FP8_ONLY_BY_TCGEN05, Unit, units_of
from gpudoctor.probes.cuda.units.tally import Tally
from gpudoctor.probes.records import UnitResult

_TENSOR_SECONDS = 0.0105  # for all precisions together
_OTHER_SECONDS = 0.0002  # for each
_FIRST_ROUNDS = 16
_DENSE_SHARE = 1 / 4  # of the rounds
_MOST_TURNS = 5


def work_out_answers(chip: Chip) -> None:
    units = [unit for unit in units_of(chip.capability, chip.name) if unit.cuda <= chip.cuda]
    for unit in units:
        known_round_once(unit, result_words(units), chip.shared)


class Proof:
    def __init__(self, chip: Chip) -> None:
        self._chip, self._units = chip, units_of(chip.capability, chip.name)
        self._left_out = {
            unit: why_not_compiled(chip, unit) for unit in self._units if unit.cuda > chip.cuda
        }
        self._kernel = self._compile()
        if self._kernel is None:
            self._left_out = {unit: why_not_compiled(chip, unit) for unit in self._units}
            self._kernel = self._compile()

    def _compile(self) -> Kernel | None:
        units = [unit for unit in self._units if not self._left_out.get(unit)]
        try:
            return Kernel(self._chip, units, self._chip.shared, len(units)) if units else None
        except CudaError as error:
            if not cannot_compile(error):
                raise
            return None

    def run(self, brief: bool = False) -> list[UnitResult]:
        """A `brief` one reaches every unit, and puts no load on it."""
        tallies = _prove(self._kernel, brief) if self._kernel else {}
        results = [
            tallies[unit].result()
            if unit in tallies
            else UnitResult(
                name=unit.name,
                wrong=[],
                wrong_once=[],
                not_run=self._left_out.get(unit) or NOT_COMPILED,
            )
            for unit in self._units
        ]
        if self._chip.capability in FP8_ONLY_BY_TCGEN05:
            why = "on this chip they take tcgen05, which the test does not use"
            results.append(UnitResult(name="tensor-fp8", wrong=[], wrong_once=[], not_run=why))
        return results


def _prove(kernel: Kernel, brief: bool) -> dict[Unit, Tally]:
    tallies = {unit: Tally(kernel, unit) for unit in kernel.units}
    precisions = sum(unit.is_tensor for unit in kernel.units)
    # The first launches show how long a round takes on this chip.
    launches = [Launch(unit, _FIRST_ROUNDS, _DENSE_SHARE) for unit in kernel.units]
    for _ in range(_MOST_TURNS):
        for launch, outcome in zip(launches, kernel.run(launches), strict=True):
            # An atomic's time depends on the multiprocessor's distance from the L2 cache.
            tallies[launch.unit].add(launch, outcome, timed=launch.unit.name != "atomic")
        launches = []
        for unit, tally in tallies.items():
            wanted = _TENSOR_SECONDS / precisions if unit.is_tensor else _OTHER_SECONDS
            if tally.mistakes:
                continue
            if tally.seconds < wanted and not brief:
                rounds = tally.rounds_in(1.1 * wanted - tally.seconds)
                launches.append(Launch(unit, rounds, _DENSE_SHARE))
            elif len(tally.reached) < kernel.chip.multiprocessors:
                launches.append(Launch(unit, _FIRST_ROUNDS, _DENSE_SHARE, MOST_SPREAD))
        if not launches:
            break
    return tallies
