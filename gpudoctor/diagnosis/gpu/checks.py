"""Whether each test of a device passed, failed, was not due, or could not be told."""

from gpudoctor.catalog.codes import OUT_OF_MEMORY, UNAVAILABLE
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.cuda_errors import NOT_THE_GPU
from gpudoctor.diagnosis.driver.cuda_failures import Failure, failures
from gpudoctor.diagnosis.gpu.active_tests import GpuTest
from gpudoctor.diagnosis.subject import CheckResult, Checks, judged
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import duration_text


def test_results(context: Context, target: Target) -> Checks:
    """A test that the level does not include has no result at all."""
    due = context.tests_at("quick")
    if context.request.deep:
        due += context.tests_at("full")
    results = {test.name: _result(context, target, test) for test in due}
    if context.request.level == "stress":
        results["stress"] = _stress_result(context, target)
    return results


def _result(context: Context, target: Target, test: GpuTest) -> CheckResult:
    result = test.result(target.device.test)
    if result is None:
        return (_no_quick_result if test.level == "quick" else no_later_result)(context, target)
    if result.skipped:
        return CheckResult("skipped", result.skipped)
    return judged(bool(result.wrong), result.incomplete)


def _no_quick_result(context: Context, target: Target) -> CheckResult:
    test, stalls = target.device.test, context.stalls(target.gpu)
    if not context.request.active:
        return CheckResult("skipped", "passive level")
    if test.plan == "skip":
        return CheckResult("skipped", test.why, was_due=True)
    for failure in failures(context):
        if failure.target == target:
            return _after_an_error(context, target, failure)
    if test.plan != "undecided" and any(map(context.is_driver_stall, stalls)):
        return CheckResult("failed")
    if context.evidence.interrupted:
        return CheckResult("unknown", "interrupted")
    if stalls:
        return CheckResult("unknown", str(stalls[0]))
    return CheckResult("unknown", (test.plan == "undecided" and test.why) or "it did not run")


def _after_an_error(context: Context, target: Target, failure: Failure) -> CheckResult:
    usage, code = context.usages[target], failure.error.code
    if failure.fault != NOT_THE_GPU:
        return CheckResult("failed")
    if usage.mps and code == UNAVAILABLE:
        return CheckResult("skipped", "an MPS server has it", was_due=True)
    if usage.occupied and code == OUT_OF_MEMORY:  # the job has the room, which is no fault
        return CheckResult("skipped", "busy, no room", was_due=True)
    return CheckResult("unknown", str(failure.error))


def no_later_result(context: Context, target: Target) -> CheckResult:
    """Why a test that follows the quick one has no result."""
    test = target.device.test
    if test.beside_a_job or test.displaced:
        return CheckResult("skipped", "busy", was_due=True)
    if test.wrong_data or test.failure:
        return CheckResult("skipped", "an earlier test failed")
    return _no_quick_result(context, target)


def _stress_result(context: Context, target: Target) -> CheckResult:
    test, missing = target.device.test, no_later_result(context, target)
    stress = got(test.stress)
    if stress is None:
        return missing
    if test.wrong_data or test.late_failure:
        return CheckResult("failed")
    if stress.stopped is None and stress.seconds >= 0.95 * context.request.duration:
        return CheckResult("passed")
    why = stress.stopped or ("interrupted" if context.evidence.interrupted else missing.why)
    why = f"stopped after {duration_text(stress.seconds)}: {why}"
    if test.displaced:
        return CheckResult("skipped", why, was_due=True)
    return CheckResult("unknown", why)
