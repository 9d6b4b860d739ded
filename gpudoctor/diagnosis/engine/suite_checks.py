"""Outcomes of the tests beyond the quick one. A test that was not due has no outcome at all."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.checks import (
    CheckResult,
    gpu_test_results,
    judged,
    missing_suite_result,
)
from gpudoctor.diagnosis.nccl.attempts import rejected_layout
from gpudoctor.diagnosis.nccl.failure import analyse
from gpudoctor.diagnosis.software.torch_fit import lacks_kernels, mismatched_library, too_new
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import duration_text


def test_results(context: Context, target: Target) -> dict[str, CheckResult]:
    request, test = context.request, target.device.test
    missing, results = missing_suite_result(context, target), gpu_test_results(context, target)
    if request.deep:
        results["p2p"] = _peers(context, target, missing)
    if context.evidence.nccl and target.device.uuid in context.evidence.nccl.layout:
        results["nccl"] = nccl_result(context)
    if request.python or request.deep:
        results["torch"] = _torch(context, target, missing)
    if request.deep:
        products, torch = got(test.tensor), results["torch"]
        if products and (products.is_wrong or "tensor" not in results):
            results["tensor"] = judged(products.is_wrong)
        elif "tensor" not in results:  # in an older report, only torch reached them
            unreached = {"passed": missing, "failed": CheckResult("skipped", "torch failed")}
            results["tensor"] = unreached.get(torch.outcome, torch)
    if request.level == "stress":
        results["stress"] = _stress(context, target, missing)
    return results


def nccl_result(context: Context) -> CheckResult:
    nccl, request = context.evidence.nccl, context.request
    if nccl is None:
        return (
            CheckResult("unknown", "it did not run")
            if request.insists_on_nccl
            else CheckResult("skipped")
        )
    if not nccl.attempts:
        due = (request.insists_on_nccl and request.active) or nccl.unfinished
        return CheckResult("unknown" if due else "skipped", nccl.not_run or "")
    first, failure = nccl.attempts[0], analyse(context)
    if failure is None and not (first.passed or rejected_layout(nccl)):
        how = f"did not finish in {duration_text(first.seconds)}" if first.hung else "failed"
        return CheckResult("unknown", f"it {how}, with no time to tell why; try --timeout 4m")
    return judged(not first.passed and not (failure and failure.passed_again))


def _peers(context: Context, target: Target, missing: CheckResult) -> CheckResult:
    uuid = target.device.uuid
    outcomes = [c for c in context.evidence.peers if uuid in (c.source, c.destination)]
    if not outcomes:
        alone = "MIG" if target.instance else "no other idle GPU"
        return CheckResult("skipped", alone) if got(target.device.test.march) else missing
    if all(copy.outcome == "no-access" for copy in outcomes):
        return CheckResult("skipped", "no peer access")
    untried = any(copy.outcome == "untried" for copy in outcomes)
    return judged(
        any(copy.is_broken for copy in outcomes), "not every pair was tried" if untried else None
    )


def _torch(context: Context, target: Target, missing: CheckResult) -> CheckResult:
    build, result = context.evidence.torch, got(target.device.test.torch)
    if build is None:
        return missing
    unfit = None
    if build.installed is False:
        unfit = "torch is not installed"
    elif build.error:
        unfit = "torch does not import"
    elif build.version and build.cuda is None:
        unfit = "torch was built without CUDA"
    elif (
        too_new(context, build)
        or mismatched_library(context, build)
        or target in lacks_kernels(context, build)
    ):
        unfit = "this torch does not fit the GPU or the driver"
    if unfit:
        return CheckResult("failed") if context.request.python else CheckResult("skipped", unfit)
    return judged(result.wrong or result.error is not None) if result else missing


def _stress(context: Context, target: Target, missing: CheckResult) -> CheckResult:
    test = target.device.test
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
