"""The rules about the job's software, and the checks that its frameworks make."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.checks import no_later_result
from gpudoctor.diagnosis.software import (
    compilers,
    containers,
    extensions,
    frameworks,
    media,
    toolkit,
    torch,
)
from gpudoctor.diagnosis.software.packages import (
    frameworks_of,
    package_checks,
    some_framework_works,
)
from gpudoctor.diagnosis.software.torch_fit import lacks_kernels, misfits_the_driver
from gpudoctor.diagnosis.subject import CheckResult, Checks, Subject, judged
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.torch_build import TorchBuild


def _checks(context: Context, target: Target) -> Checks:
    if not (context.request.python or context.request.deep):
        return {}
    result, products = _torch_result(context, target), got(target.device.test.tensor)
    checks = package_checks(context, target)
    if not _is_beside_the_point(context):
        checks = {"torch": result._replace(runs_the_job=True), **checks}
    if not context.request.deep:
        return checks
    only_torch = "tensor" not in context.evidence.known_tests  # as in a report of an old release
    if products and (products.is_wrong or only_torch):
        checks["tensor"] = judged(products.is_wrong)
    elif only_torch and result.outcome == "failed":
        checks["tensor"] = CheckResult("skipped", "torch failed")
    elif only_torch:
        checks["tensor"] = (
            no_later_result(context, target) if result.outcome == "passed" else result
        )
    return checks


def _is_beside_the_point(context: Context) -> bool:
    """Whether the job uses another framework, and its torch is absent or only for the CPU."""
    build = context.evidence.torch
    if build is None or build.error or build.cuda or not frameworks_of(context):
        return False
    return build.installed is False or (bool(build.version) and some_framework_works(context))


def _torch_result(context: Context, target: Target) -> CheckResult:
    build, result = context.evidence.torch, got(target.device.test.torch)
    if build and (unfit := _why_unfit(context, build, target)):
        return CheckResult("failed") if context.request.python else CheckResult("skipped", unfit)
    if build and result:
        return judged(result.wrong or result.error is not None)
    return no_later_result(context, target)


def _why_unfit(context: Context, build: TorchBuild, target: Target) -> str | None:
    if build.installed is False:
        return "torch is not installed"
    if build.error:
        return "torch does not import"
    if build.version and build.cuda is None:
        return "torch was built without CUDA"
    if misfits_the_driver(context, build) or target in lacks_kernels(context, build):
        return "this torch does not fit the GPU or the driver"
    return None


SOFTWARE = Subject(
    "The job's software",
    [extensions, toolkit, torch, compilers, containers, frameworks, media],
    gaps=media.gaps,
    node_checks=media.checks,
    device_checks=_checks,
)
