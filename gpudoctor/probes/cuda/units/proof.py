"""Every unit of a chip, for a few milliseconds each."""

from __future__ import annotations

from gpudoctor.probes.cuda.api import Context, CudaError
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
from gpudoctor.probes.cuda.units.source import ptx_of, result_words
from gpudoctor.probes.cuda.units.table import FP8_ONLY_BY_TCGEN05, Unit, kernels_of, units_of
from gpudoctor.probes.cuda.units.tally import Tally
from gpudoctor.probes.records import UnitResult

_TENSOR_SECONDS = 0.0105  # for all precisions together
_OTHER_SECONDS = 0.0002  # for each
_FIRST_ROUNDS = 16
_CACHE_ROUNDS = 32  # in each, another multiprocessor reads each part of the working set
_DENSE_SHARE = 1 / 4  # of the rounds
_MOST_TURNS = 5


def sources(chip: Chip) -> list[str]:
    return list(map(ptx_of, kernels_of(_compilable(chip))))


def work_out_answers(chip: Chip) -> None:
    for units in kernels_of(_compilable(chip)):
        for unit in units:
            known_round_once(unit, result_words(units), chip.shared)


def _compilable(chip: Chip) -> list[Unit]:
    return [unit for unit in units_of(chip.capability, chip.name) if unit.cuda <= chip.cuda]


class Proof:
    def __init__(self, context: Context) -> None:
        self._context, self._chip = context, Chip(context.device)
        self._units = units_of(self._chip.capability, self._chip.name)
        self._left_out = {
            unit: why_not_compiled(self._chip, unit)
            for unit in self._units
            if unit.cuda > self._chip.cuda
        }
        self._kernels: list[Kernel] = []
        for units in kernels_of(_compilable(self._chip)):
            if not self._compile(units):
                self._left_out |= {unit: why_not_compiled(self._chip, unit) for unit in units}
                if rest := [unit for unit in units if not self._left_out[unit]]:
                    self._compile(rest)

    def _compile(self, units: list[Unit]) -> bool:
        try:  # with room for a launch of each unit, and for the L2 cache's inverse
            kernel = Kernel(self._context, self._chip, units, self._chip.shared, len(units) + 1)
        except CudaError as error:
            if not cannot_compile(error):
                raise
            return False
        registers = units[0].step.registers
        if registers and not kernel.holds_in_registers(registers):
            self._left_out[units[0]] = "the driver's compiler did not keep the pattern in them"
        else:
            self._kernels.append(kernel)
        return True

    def run(self, brief: bool = False) -> list[UnitResult]:
        """A `brief` one reaches every unit, and puts no load on it."""
        tallies: dict[Unit, Tally] = {}
        for kernel in self._kernels:
            tallies |= _prove(kernel, brief)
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
    launches = [launch for unit in kernel.units for launch in _first_launches(unit)]
    for _ in range(_MOST_TURNS):
        for launch, outcome in zip(launches, kernel.run(launches), strict=True):
            tallies[launch.unit].add(launch, outcome, timed=launch.unit.step.timed)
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


def _first_launches(unit: Unit) -> list[Launch]:
    if not unit.step.reads_working_set:
        return [Launch(unit, _FIRST_ROUNDS, _DENSE_SHARE)]
    pattern = Launch(unit, _CACHE_ROUNDS, _DENSE_SHARE)  # a launch writes the working set once
    return [pattern, pattern.inverse()]
