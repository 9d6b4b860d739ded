"""Outcomes of the tests beyond the quick one. A test that was not due has no outcome at all."""

from gpudoctor.diagnosis.case import Case
from gpudoctor.diagnosis.nccl_story import tell
from gpudoctor.diagnosis.outcomes import Result, judged, quick_results, without_a_later_reading
from gpudoctor.diagnosis.torch_fit import lacks_kernels, mismatched_library, too_new
from gpudoctor.model.gpu import Target
from gpudoctor.model.performance import speeds
from gpudoctor.model.readings import got
from gpudoctor.model.units import duration_text


def test_results(case: Case, target: Target) -> dict[str, Result]:
    request, test = case.request, target.device.test
    missing, results = without_a_later_reading(case, target), quick_results(case, target)
    if request.deep:
        march, copies = got(test.march), got(test.host_copy)
        results["march"] = judged(march.bad_words > 0) if march else missing
        results["host-copy"] = judged(copies.first_wrong is not None) if copies else missing
        results["p2p"] = _peers(case, target, missing)
    if case.evidence.nccl and target.device.uuid in case.evidence.nccl.layout:
        results["nccl"] = nccl_result(case)
    if request.python or request.deep:
        results["torch"] = _torch(case, target, missing)
    if request.deep:
        tensor, torch = got(test.tensor), results["torch"]
        unreached = {"passed": missing, "failed": Result("skipped", "torch failed")}
        results["tensor"] = (
            judged(tensor.is_wrong) if tensor else unreached.get(torch.outcome, torch)
        )
    if request.level == "stress":
        results["stress"] = _stress(case, target, missing)
    return results


def nccl_result(case: Case) -> Result:
    nccl, request = case.evidence.nccl, case.request
    if nccl is None:
        return Result("unknown", "it did not run") if request.insists_on_nccl else Result("skipped")
    if not nccl.attempts:
        due = (request.insists_on_nccl and request.active) or nccl.not_run == "it did not finish"
        return Result("unknown" if due else "skipped", nccl.not_run or "")
    first, story = nccl.attempts[0], tell(case)
    if story is None and not (first.passed or nccl.rejected_layout):
        how = f"did not finish in {duration_text(first.seconds)}" if first.hung else "failed"
        return Result("unknown", f"it {how}, with no time to tell why; try --timeout 4m")
    return judged(not first.passed and not (story and story.passed_again))


def figures(case: Case, target: Target) -> dict[str, float]:
    test, nccl = target.device.test, case.evidence.nccl
    found = {f"{what}_rate": speed for what, speed in speeds(target).items()}
    if test.march_rate and test.plan == "sweep":
        found["march_rate"] = test.march_rate
    if (
        nccl
        and nccl.attempts
        and target.device.uuid in nccl.layout
        and nccl.attempts[0].bus_bandwidth
    ):
        found["nccl_bus_rate"] = nccl.attempts[0].bus_bandwidth
    if stress := got(test.stress):
        found["stress_seconds"] = stress.seconds
        if stress.peak_temperature is not None:
            found["peak_temperature"] = stress.peak_temperature
    return found


def _peers(case: Case, target: Target, missing: Result) -> Result:
    uuid = target.device.uuid
    outcomes = [c for c in case.evidence.peers if uuid in (c.source, c.destination)]
    if not outcomes:
        alone = "MIG" if target.instance else "no other idle GPU"
        return Result("skipped", alone) if got(target.device.test.march) else missing
    if all(copy.outcome == "no-access" for copy in outcomes):
        return Result("skipped", "no peer access")
    untried = any(copy.outcome == "untried" for copy in outcomes)
    return judged(any(copy.is_broken for copy in outcomes), "not every pair was tried" * untried)


def _torch(case: Case, target: Target, missing: Result) -> Result:
    build, result = case.evidence.torch, got(target.device.test.torch)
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
        too_new(case, build)
        or mismatched_library(case, build)
        or target in lacks_kernels(case, build)
    ):
        unfit = "this torch does not fit the GPU or the driver"
    if unfit:
        return Result("failed") if case.request.python else Result("skipped", unfit)
    return judged(result.wrong or result.error is not None) if result else missing


def _stress(case: Case, target: Target, missing: Result) -> Result:
    test = target.device.test
    stress = got(test.stress)
    if stress is None:
        return missing
    if test.wrong_data or test.late_failure:
        return Result("failed")
    if stress.stopped is None and stress.seconds >= 0.95 * case.request.duration:
        return Result("passed")
    why = stress.stopped or ("interrupted" if case.evidence.interrupted else missing.why)
    return Result("unknown", f"stopped after {duration_text(stress.seconds)}: {why}")
