"""Whether each check on a device passed, failed, was not due, or could not be told."""

from typing import NamedTuple

from gpudoctor.diagnosis.blame import NOT_THE_GPU, OUT_OF_MEMORY, UNAVAILABLE, failures
from gpudoctor.diagnosis.case import Case
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import Outcome
from gpudoctor.model.units import size_text


class Result(NamedTuple):
    outcome: Outcome
    why: str = ""  # for skipped and unknown


def nvml_result(case: Case, gpu: Gpu) -> Result:
    answer = gpu.answered
    if case.only_text:
        return Result("skipped")
    if not isinstance(answer, Unavailable):
        return Result("passed")
    if answer.unavailable == "unsupported" and answer.code is None:
        return Result("skipped", answer.why)
    failed = answer.unavailable != "denied" and answer.code in (8, 11, 14, 15, 16, 999)
    if failed or any(map(case.is_driver_stall, case.stalls(gpu))):
        return Result("failed")
    return Result("unknown", answer.why)


def quick_results(case: Case, target: Target) -> dict[str, Result]:
    test = target.device.test
    results = dict.fromkeys(("memory", "compute", "copy"), _without_a_reading(case, target))
    if memory := got(test.memory):
        short = f"only {size_text(memory.verified)} of {size_text(memory.free)} could be allocated"
        results["memory"] = judged(memory.bad_words > 0, short if test.fell_short else None)
    if compute := got(test.compute):
        missed = compute.multiprocessors - compute.reached
        unreached = f"{missed} multiprocessors got no work" if missed > 0 else None
        results["compute"] = judged(bool(compute.wrong), unreached)
    if copy := got(test.copy):
        results["copy"] = judged(copy.first_wrong is not None)
    return results


def judged(failed: bool, incomplete: str | None = None) -> Result:
    if failed:
        return Result("failed")
    return Result("unknown", incomplete) if incomplete else Result("passed")


def _without_a_reading(case: Case, target: Target) -> Result:
    test, stalls = target.device.test, case.stalls(target.gpu)
    if not case.request.active:
        return Result("skipped", "passive level")
    if test.plan == "skip":
        return Result("skipped", test.why)
    for failure in failures(case):
        if failure.target == target:
            if failure.fault != NOT_THE_GPU:
                return Result("failed")
            if case.usages[target].mps and failure.error.code == UNAVAILABLE:
                return Result("skipped", "an MPS server has it")
            # Beside a job the test is a favour, and running out of room is no fault.
            crowded = case.usages[target].occupied and failure.error.code == OUT_OF_MEMORY
            return (
                Result("skipped", "busy, no room")
                if crowded
                else Result("unknown", str(failure.error))
            )
    if test.plan != "undecided" and any(map(case.is_driver_stall, stalls)):
        return Result("failed")
    if case.evidence.interrupted:
        return Result("unknown", "interrupted")
    return Result(
        "unknown",
        str(stalls[0]) if stalls else (test.plan == "undecided" and test.why) or "it did not run",
    )


def without_a_later_reading(case: Case, target: Target) -> Result:
    test = target.device.test
    if test.beside_a_job or test.displaced:
        return Result("skipped", "busy")
    if test.wrong_data or test.failure:
        return Result("skipped", "an earlier test failed")
    return _without_a_reading(case, target)
