"""What became of each framework and extension under --python, and which fault that is."""

from gpudoctor.catalog.matching import messages_in
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.checks import no_later_result
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.diagnosis.software.installs import wheels_of, with_framework
from gpudoctor.diagnosis.software.torch_fit import job_torch, lacks_kernels, misfits_the_driver
from gpudoctor.diagnosis.subject import CheckResult, Checks
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.software import FRAMEWORKS, Package
from gpudoctor.text.units import list_text

CROWDED_OUT = "no room"  # which is no fault of the package's
_WITHOUT_ROOM = {"too-large", "cuda-memory", "cuda-busy"}
_OF_ITS_LIBRARIES = ("cuda-library-conflict", "toolkit-library-missing", "jit-toolchain-broken")
_ONLY_WITH_CUDA = "nvidia-cuda-nvcc-cu12"  # tensorflow[and-cuda] brings it, and torch does not
_OLDEST_FOR_TRITON = [8, 0]  # by its README; older chips work with some releases


def frameworks_of(context: Context) -> list[Package]:
    found = context.evidence.software.frameworks if context.evidence.software else []
    return [one for one in found if one.name in FRAMEWORKS]  # a later release may know more


def extensions_of(context: Context) -> list[Package]:
    """They are judged only with a torch that works, since they fail whenever it does."""
    build = job_torch(context)
    return build.extensions if build and torch_is_sound(context) else []


def torch_is_sound(context: Context) -> bool:
    build = job_torch(context)
    if not (build and build.can_try):
        return False
    tensors = filter(None, (got(target.device.test.torch) for target in context.targets))
    has_failed = any(one.error and one.step == "tensor" for one in tensors)
    return not (has_failed or misfits_the_driver(context, build) or lacks_kernels(context, build))


def some_framework_works(context: Context) -> bool:
    """Then another that has no CUDA is probably there to load data, or came as a dependency."""
    others = (one.imported and not fault_of(context, one) for one in frameworks_of(context))
    return torch_is_sound(context) or any(others)


def kinds_in(package: Package) -> list[str]:
    return [message.kind for text in package.complaints for message in messages_in(text)]


def fault_of(context: Context, package: Package) -> str | None:
    kinds = kinds_in(package)
    if _has_no_cuda(context, package, kinds):
        return "framework-cpu-only"
    if not package.error:
        return None
    if _WITHOUT_ROOM.intersection(kinds):
        return CROWDED_OUT
    faults = [CATALOG[kind].fault for kind in kinds]
    if package.name in FRAMEWORKS:
        return next((one for one in _OF_ITS_LIBRARIES if one in faults), "framework-failed")
    if "gpu-feature-unsupported" in faults and "extension-mismatch" not in faults:
        return "gpu-feature-unsupported"
    if package.name != "triton":
        return "extension-mismatch"
    chips = filter(None, (got(gpu.capability) for gpu in context.gpus))
    is_too_old = min(chips, default=_OLDEST_FOR_TRITON) < _OLDEST_FOR_TRITON
    is_unexplained = package.imported and "jit-toolchain-broken" not in faults
    return "gpu-feature-unsupported" if is_too_old and is_unexplained else "jit-toolchain-broken"


def _has_no_cuda(context: Context, package: Package, kinds: list[str]) -> bool:
    if package.name == "tensorflow" and package.tried_on and package.error:
        # pip's plain `tensorflow` is built for CUDA, but comes without the libraries.
        has_cudnn = any("libcudnn" in path for path in package.libraries)
        lacks_some = "toolkit-missing" in kinds or not (has_cudnn or package.crashed)
        if lacks_some and _ONLY_WITH_CUDA not in wheels_of(context):
            return True
    return not package.has_cuda or package.switched_off_by is not None


def framework_claims(context: Context, fault: str, what_happens: str) -> Claims:
    """For each framework with that fault. `what_happens` follows its name."""
    rivals = context.evidence.torch.rivals if context.evidence.torch else []
    for package in frameworks_of(context):
        if fault_of(context, package) == fault:
            summary = f"{package.label} {what_happens}"
            claim = Claim(summary, seen=package.complaints, subject=package.name)
            claim.advice = "Install it again, for this driver and GPU:"
            if rivals and package.tried_on:
                claim.seen.append(f"The library path has {list_text(rivals, most=3)}.")
                claim.advice = "Take those out of LD_LIBRARY_PATH. If it still fails:"
            yield with_framework(claim, context, package.name)


def package_checks(context: Context, target: Target) -> Checks:
    checks: Checks = {}
    for package in (*frameworks_of(context), *extensions_of(context)):
        fault = fault_of(context, package)
        is_moot = fault in ("framework-cpu-only", "gpu-feature-unsupported")
        if is_moot or not package.has_an_operation:
            continue
        if fault == CROWDED_OUT:
            checks[package.name] = CheckResult("skipped", fault, was_due=True)
        elif result := _result(context, package, target):
            checks[package.name] = result._replace(runs_the_job=True)
    return checks


def _result(context: Context, package: Package, target: Target) -> CheckResult | None:
    """None where another GPU of its kind stands for this one, or a finding says why none ran."""
    tried = [one for one in context.targets if one.device.uuid in package.tried_on]
    is_the_last = [target.device.uuid] == package.tried_on[-1:]
    if target in tried and (package.computed or not is_the_last):
        return CheckResult("passed")
    if package.error:
        return CheckResult("failed") if is_the_last else None
    if package.computed and any(one.gpu.capability == target.gpu.capability for one in tried):
        return None
    return no_later_result(context, target) if context.evidence.software else None  # an old report
