"""The tests that run on one device, in a CUDA context: how to run each, and how to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpudoctor.diagnosis.gpu.units import slips, unreached, wrong_answers
from gpudoctor.model.readings import got
from gpudoctor.model.request import Level
from gpudoctor.model.results import ActiveTest, CopyResult, GpuTestResult, MemoryResult
from gpudoctor.text.units import count_text, list_text, size_text
from gpudoctor.workers.remote import cuda_compute, cuda_copies, cuda_load, cuda_memory

_COUNTING_STOPS = 1_000_000  # as in memory.ptx


@dataclass(frozen=True)
class GpuTest:
    name: str  # its key in a report's `checks`
    level: Literal["quick", "full"]
    # Its arguments: the device's ordinal, and the most to allocate or None.
    probe: Callable[[ActiveTest, int, int | None], None]
    fault: Literal["memory-corruption", "compute-mismatch"]
    # For a result that is saved in a field of its own, and not in `ActiveTest.results`.
    convert: Callable[[ActiveTest], GpuTestResult | None] | None = None
    fills_memory: bool = False
    times_the_bus: bool = False

    def result(self, test: ActiveTest) -> GpuTestResult | None:
        return self.convert(test) if self.convert else test.results.get(self.name)


def _sweep(test: ActiveTest) -> GpuTestResult | None:
    memory = got(test.memory)
    if memory and test.fell_short and not memory.bad_words:
        share = f"{size_text(memory.verified)} of {size_text(memory.free)}"
        return GpuTestResult(incomplete=f"only {share} could be allocated")
    return _words(memory)


def _words(memory: MemoryResult | None) -> GpuTestResult | None:
    if memory is None:
        return None
    if not memory.bad_words:
        return GpuTestResult()
    words = count_text(min(memory.bad_words, _COUNTING_STOPS), "word")
    if memory.bad_words >= _COUNTING_STOPS:
        words = f"At least {words}"
    wrong = ["Their addresses were not recorded."]
    if bad := memory.first_bad:
        wrong = [
            f"A wrong byte is at address {bad.address:#x} (offset {bad.offset:#x}).",
            f"Wrote {bad.expected}, read {bad.actual}.",
        ]
    return GpuTestResult(wrong, summary=f"{words} in {size_text(memory.verified)} read back wrong.")


def _answers(test: ActiveTest) -> GpuTestResult | None:
    compute = got(test.compute)
    if compute is None:
        return None
    result, places = GpuTestResult(), [place for place in compute.wrong if place >= 0]
    if places:
        result.wrong.append(f"Multiprocessors at fault: {list_text(places)}.")
    if len(places) < len(compute.wrong):
        result.wrong.append("Some of the work left no answer at all.")
    result.wrong += wrong_answers(compute.units)
    result.incomplete = unreached(compute.units, compute.multiprocessors)
    if compute.reached < compute.multiprocessors:
        result.incomplete = (
            f"{compute.multiprocessors - compute.reached} multiprocessors got no work"
        )
    return result


def _load(test: ActiveTest) -> GpuTestResult | None:
    load, units = got(test.load), [load.unit for load in test.loads]
    if load is None:
        return None
    # A GPU that fails only when hot is wrong now and then, so under load one wrong answer counts.
    return GpuTestResult(
        wrong_answers(units) + slips(units),
        unreached(units, load.multiprocessors),
        skipped=load.unit.not_run,
    )


def _bytes(copy: CopyResult | None) -> GpuTestResult | None:
    if copy is None:
        return None
    if copy.first_wrong is None:
        return GpuTestResult()
    wrong = [f"Byte {copy.first_wrong:,} of a {size_text(copy.size)} copy differs."]
    return GpuTestResult(wrong, summary="A copy to the GPU and back came home changed.")


GPU_TESTS = (
    GpuTest("memory", "quick", cuda_memory.sweep, "memory-corruption", _sweep, fills_memory=True),
    GpuTest("compute", "quick", cuda_compute.run, "compute-mismatch", _answers),
    GpuTest(
        "copy", "quick", cuda_copies.small, "memory-corruption", lambda test: _bytes(got(test.copy))
    ),
    GpuTest(
        "march",
        "full",
        cuda_memory.march,
        "memory-corruption",
        lambda test: _words(got(test.march)),
        fills_memory=True,
    ),
    GpuTest(
        "host-copy",
        "full",
        cuda_copies.timed,
        "memory-corruption",
        lambda test: _bytes(got(test.host_copy)),
        times_the_bus=True,
    ),
    GpuTest("tensor", "full", cuda_load.burst, "compute-mismatch", _load),
)


def tests_at(level: Level) -> list[GpuTest]:
    return [gpu_test for gpu_test in GPU_TESTS if gpu_test.level == level]


def wrong_results(test: ActiveTest, fault: str) -> list[GpuTestResult]:
    results = (gpu_test.result(test) for gpu_test in GPU_TESTS if gpu_test.fault == fault)
    return [result for result in results if result and result.wrong]


def in_running_order(level: Level) -> list[GpuTest]:
    """Copies are slow just after a large block is freed, so tests that fill the card come last."""
    return sorted(tests_at(level), key=lambda one: (one.fills_memory, one.times_the_bus))
