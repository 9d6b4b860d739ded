"""Whether each check on a device passed, failed, was not due, or could not be told."""

from typing import NamedTuple

from gpudoctor.catalog.codes import OUT_OF_MEMORY, UNAVAILABLE
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.cuda_errors import NOT_THE_GPU
from gpudoctor.diagnosis.driver.cuda_failures import failures
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.report import Outcome


class CheckResult(NamedTuple):
    outcome: Outcome
    why: str = ""  # for skipped and unknown
    was_due: bool = False  # it was asked for, and skipped because others have the device


def nvml_result(context: Context, gpu: Gpu) -> CheckResult:
    answer = gpu.answered
    if context.evidence.only_text:
        return CheckResult("skipped")
    if not isinstance(answer, Unavailable):
        return CheckResult("passed")
    if answer.unavailable == "unsupported" and answer.code is None:
        return CheckResult("skipped", answer.why)
    failed = answer.unavailable != "denied" and answer.code in (8, 11, 14, 15, 16, 999)
    if failed or any(map(context.is_driver_stall, context.stalls(gpu))):
        return CheckResult("failed")
    return CheckResult("unknown", answer.why)


def gpu_test_results(context: Context, target: Target) -> dict[str, CheckResult]:
    due = context.tests_at("quick") + (context.tests_at("full") if context.request.deep else [])
    results = {}
    for gpu_test in due:
        if result := gpu_test.result(target.device.test):
            results[gpu_test.name] = judged(bool(result.wrong), result.incomplete)
            if result.skipped:
                results[gpu_test.name] = CheckResult("skipped", result.skipped)
        elif gpu_test.level == "quick":
            results[gpu_test.name] = _missing_result(context, target)
        else:
            results[gpu_test.name] = missing_suite_result(context, target)
    return results


def judged(failed: bool, incomplete: str | None = None) -> CheckResult:
    if failed:
        return CheckResult("failed")
    return CheckResult("unknown", incomplete) if incomplete else CheckResult("passed")


def _missing_result(context: Context, target: Target) -> CheckResult:
    test, stalls = target.device.test, context.stalls(target.gpu)
    if not context.request.active:
        return CheckResult("skipped", "passive level")
    if test.plan == "skip":
        return CheckResult("skipped", test.why, was_due=True)
    for failure in failures(context):
        if failure.target == target:
            if failure.fault != NOT_THE_GPU:
                return CheckResult("failed")
            if context.usages[target].mps and failure.error.code == UNAVAILABLE:
                return CheckResult("skipped", "an MPS server has it", was_due=True)
            # Beside a job the test is a favour, and running out of room is no fault.
            crowded = context.usages[target].occupied and failure.error.code == OUT_OF_MEMORY
            return (
                CheckResult("skipped", "busy, no room", was_due=True)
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


def missing_suite_result(context: Context, target: Target) -> CheckResult:
    """Why a test that follows the quick one has no result."""
    test = target.device.test
    if test.beside_a_job or test.displaced:
        return CheckResult("skipped", "busy", was_due=True)
    if test.wrong_data or test.failure:
        return CheckResult("skipped", "an earlier test failed")
    return _missing_result(context, target)
