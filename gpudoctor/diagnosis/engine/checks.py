"""Whether each check on a device passed, failed, was not due, or could not be told."""

from typing import NamedTuple

from gpudoctor.diagnosis.analysis.cuda_errors import (
    NOT_THE_GPU,
    OUT_OF_MEMORY,
    UNAVAILABLE,
    failures,
)
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import Outcome
from gpudoctor.text.units import size_text


class CheckResult(NamedTuple):
    outcome: Outcome
    why: str = ""  # for skipped and unknown


def nvml_result(context: Context, gpu: Gpu) -> CheckResult:
    answer = gpu.answered
    if context.only_text:
        return CheckResult("skipped")
    if not isinstance(answer, Unavailable):
        return CheckResult("passed")
    if answer.unavailable == "unsupported" and answer.code is None:
        return CheckResult("skipped", answer.why)
    failed = answer.unavailable != "denied" and answer.code in (8, 11, 14, 15, 16, 999)
    if failed or any(map(context.is_driver_stall, context.stalls(gpu))):
        return CheckResult("failed")
    return CheckResult("unknown", answer.why)


def quick_results(context: Context, target: Target) -> dict[str, CheckResult]:
    test = target.device.test
    results = dict.fromkeys(("memory", "compute", "copy"), _without_a_reading(context, target))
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


def judged(failed: bool, incomplete: str | None = None) -> CheckResult:
    if failed:
        return CheckResult("failed")
    return CheckResult("unknown", incomplete) if incomplete else CheckResult("passed")


def _without_a_reading(context: Context, target: Target) -> CheckResult:
    test, stalls = target.device.test, context.stalls(target.gpu)
    if not context.request.active:
        return CheckResult("skipped", "passive level")
    if test.plan == "skip":
        return CheckResult("skipped", test.why)
    for failure in failures(context):
        if failure.target == target:
            if failure.fault != NOT_THE_GPU:
                return CheckResult("failed")
            if context.usages[target].mps and failure.error.code == UNAVAILABLE:
                return CheckResult("skipped", "an MPS server has it")
            # Beside a job the test is a favour, and running out of room is no fault.
            crowded = context.usages[target].occupied and failure.error.code == OUT_OF_MEMORY
            return (
                CheckResult("skipped", "busy, no room")
                if crowded
                else CheckResult("unknown", str(failure.error))
            )
    if test.plan != "undecided" and any(map(context.is_driver_stall, stalls)):
        return CheckResult("failed")
    if context.evidence.interrupted:
        return CheckResult("unknown", "interrupted")
    return CheckResult(
        "unknown",
        str(stalls[0]) if stalls else (test.plan == "undecided" and test.why) or "it did not run",
    )


def without_a_later_reading(context: Context, target: Target) -> CheckResult:
    test = target.device.test
    if test.beside_a_job or test.displaced:
        return CheckResult("skipped", "busy")
    if test.wrong_data or test.failure:
        return CheckResult("skipped", "an earlier test failed")
    return _without_a_reading(context, target)
