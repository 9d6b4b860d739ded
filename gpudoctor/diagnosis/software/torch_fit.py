"""Whether a torch build fits this driver and these GPUs, and which build would."""

import re
import shlex

from gpudoctor.catalog.codes import NO_KERNEL_IMAGE
from gpudoctor.catalog.matching import cuda_codes_in
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.software import COMPANIONS
from gpudoctor.model.torch_build import TorchBuild

_TURING, _BLACKWELL = [7, 5], [10, 0]
_LAST_TORCH = {"cu118": (2, 7), "cu128": (2, 11), "cu126": (2, 14)}


def job_torch(context: Context) -> TorchBuild | None:
    return context.evidence.torch if context.request.python else None


def _errors(context: Context) -> list[str | None]:
    """One for each device on which a tensor was tried: its error, or None if it worked."""
    return [result.error for t in context.targets if (result := got(t.device.test.torch))]


def mismatched_library(context: Context, build: TorchBuild) -> bool:
    """A compat libcuda is legitimate on data-centre GPUs, so it is blamed only where it fails."""
    compat = "/compat" in (build.cuda_library or "")
    refused = any(cuda_codes_in(error) & {803, 804} for error in _errors(context) if error)
    return None not in _errors(context) and (
        build.library_is_stub or refused or (compat and bool(_errors(context)))
    )


def too_new(context: Context, build: TorchBuild) -> bool:
    return (
        _needs_newer_cuda(build)
        and None not in _errors(context)
        and not mismatched_library(context, build)
    )


def misfits_the_driver(context: Context, build: TorchBuild) -> bool:
    return too_new(context, build) or mismatched_library(context, build)


def lacks_kernels(context: Context, build: TorchBuild) -> list[Target]:
    lacking = []
    for target in context.targets:
        result, capability = got(target.device.test.torch), got(target.gpu.capability)
        predicted = capability is not None and not _has_kernels_for(build, capability)
        error = result.error if result else None
        has_worked = result is not None and not error
        if (predicted and not has_worked) or NO_KERNEL_IMAGE in cuda_codes_in(error or ""):
            lacking.append(target)
    return lacking


def logged_capability(context: Context) -> list[int] | None:
    for message in context.messages_of("cuda-no-kernels"):
        digits = message.facts.get("sm") or message.facts.get("capability", "").replace(".", "")
        if digits.isdecimal():
            return list(divmod(int(digits[:3]), 10))
    return None


def pip(build: TorchBuild | None, verb: str = "install") -> str:
    python = shlex.quote(build.python if build else "python")
    if build and not build.has_pip:
        return f"uv pip {verb} --python {python}"
    return f"{python} -m pip {verb}"


def with_install(claim: Claim, context: Context, build: TorchBuild | None = None) -> Claim:
    """Adds the command that installs a fitting torch. Without a build, the job is only in a log."""
    flavour, companions = flavour_for(context), list(COMPANIONS)
    if build:
        companions = [one.name for one in build.extensions if one.name in COMPANIONS]
    index = f"https://download.pytorch.org/whl/{flavour}"
    packages = " ".join(["torch", *companions])
    claim.commands = [
        f"{pip(build)} --force-reinstall --no-cache-dir {packages} --index-url {index}"
    ]
    present = re.match(r"(\d{1,3})\.(\d{1,3})", (build and build.version) or "")
    last = _LAST_TORCH.get(flavour)
    if present and last and (int(present[1]), int(present[2])) > last:
        note = f"This downgrades torch to {last[0]}.{last[1]}, the last for {flavour}."
        claim.advice = f"{note} {claim.advice}".strip()
    return claim


def flavour_for(context: Context) -> str:
    known = [logged_capability(context), *(got(gpu.capability) for gpu in context.gpus)]
    capabilities = list(filter(None, known))
    driver = (got(context.driver.cuda_version) or 12000) // 1000
    if driver < 12:
        return "cu118"
    if min(capabilities, default=_TURING) < _TURING:
        return "cu126"  # the last with Maxwell, Pascal and Volta
    if driver > 12:
        return "cu130"
    return "cu128" if max(capabilities, default=_TURING) >= _BLACKWELL else "cu126"


def _needs_newer_cuda(build: TorchBuild) -> bool:
    """Within one major version, a runtime may be newer than the driver."""
    major = re.match(r"\d{1,3}", build.cuda or "")
    return bool(major and build.library_version and int(major[0]) > build.library_version // 1000)


def _has_kernels_for(build: TorchBuild, capability: list[int]) -> bool:
    wanted = tuple(capability)
    for name in build.architectures:
        if match := re.fullmatch(r"(sm|compute)_(\d{1,3})(\d)([a-z]?)", name):
            built = (int(match[2]), int(match[3]))
            # Machine code runs on later chips of its generation; PTX on any later chip.
            portable = match[1] == "compute" and not match[4]
            same_family = built[:1] == wanted[:1] and match[4] != "a"
            if built == wanted or (built < wanted and (portable or same_family)):
                return True
    return not build.architectures
