"""Rules about whether the driver's libraries are there, and fit the module and the job."""

import re

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.cuda_failures import failures, seen_in
from gpudoctor.diagnosis.driver.modules import two_installs
from gpudoctor.diagnosis.environment import RESTART_WSL, WSL_DRIVER
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.software.torch_fit import (
    job_torch,
    mismatched_library,
    too_new,
    with_install,
)
from gpudoctor.model.readings import got
from gpudoctor.text.units import cuda_version_text

_VERSION_MISMATCH = 18  # NVML's
_STUB_LIBRARY = 34  # CUDA's


_DRIVER_LIBRARY_MISMATCH_REMEDIES = {
    "nvml-stub": Remedy(
        "Take CUDA's stubs folder out of the library path. To find it:",
        command="printenv LD_LIBRARY_PATH; ldconfig -p | grep nvidia-ml",
    )
}


@Rule("driver-library-mismatch", remedies=_DRIVER_LIBRARY_MISMATCH_REMEDIES)
def driver_library_mismatch(context: Context) -> Claims:
    """The driver's libraries do not match the loaded kernel module.

    What was seen: NVML error 18, or CUDA error 803, 804 or 34 (the toolkit's stub library).
    Why it matters: No new process can use a GPU. Reloading nvidia_uvm would make it worse.
    What to do: After an upgrade, run `gpudoctor fix --reload-driver`, or reboot if a display uses
    the GPU. Take a stub or compat libcuda off the library path.
    When this is wrong: If a reboot does not help, the packages disagree or the initramfs is stale.
    Sources: nvml.h, cuda.h.
    """
    found = failures(context, "driver-library-mismatch")
    if context.nvml_failure.code == _VERSION_MISMATCH:
        yield _mismatch_claim(context, context.driver.nvml_library, context.nvml_failure.seen)
    elif found:
        stub = any(failure.error.code == _STUB_LIBRARY for failure in found)
        yield _mismatch_claim(context, context.driver.cuda_library, seen_in(found), stub)
    elif events := context.pasted_events("api-mismatch"):
        yield _mismatch_claim(context, None, [cite(events[0])])
    elif (build := job_torch(context)) and mismatched_library(context, build):
        seen = [f"It is what {build.python} loads."]
        yield _mismatch_claim(context, build.cuda_library, seen, build.library_is_stub)
    elif load := context.curing_load:
        summary = "The libraries once did not match the module, but a newer one was loaded since."
        yield Claim(summary, action="none", seen=[cite(load)], severity="info")


def _mismatch_claim(
    context: Context, library: str | None, seen: list[str], stub: bool = False
) -> Claim:
    module, path = context.host.module("nvidia"), library or ""
    seen = list(seen)
    if path:
        seen.append(f"The library is {path}.")
    if module and module.version:
        seen.append(f"The loaded module is {module.version}.")
    is_a_stub = stub or "/stubs/" in path
    if is_a_stub or "/compat" in path:
        kind = "stub" if is_a_stub else "compat"
        folder = path.rpartition("/")[0] or f"the toolkit's {kind} folder"
        return Claim(
            f"A {kind} library hides the driver's own.",
            seen=seen,
            advice=f"Take {folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d.",
        )
    if context.messages_of("cuda-compat"):
        seen.append("Error 804 can also come from a compat libcuda, which GeForce cards refuse.")
    version = re.search(r"\.so\.(\d+\.[\d.]+)", path)
    which = f" ({version[1]})" if version else ""
    claim = Claim(
        f"The driver's libraries{which} do not match the loaded kernel module.",
        action="reboot",
        seen=seen,
        advice="Reboot. If that does not help, reinstall the driver and rebuild the initramfs. "
        "Where no display uses the GPU, this spares the reboot:",
        commands=["gpudoctor fix --reload-driver"],
    )
    if context.host.container:
        claim.action, claim.commands = "restart-container", []
        claim.advice = (
            "Recreate the container, from an image with no driver of its own in it. If nvidia-smi "
            "fails on the host too, reboot the host."
        )
    elif context.host.wsl:
        claim.action, claim.advice, claim.commands = "fix-setup", WSL_DRIVER, [RESTART_WSL]
    elif mixed := two_installs(context):
        claim.seen += mixed.seen
        claim.action, claim.commands = "fix-setup", mixed.commands
        claim.advice = f"This takes a reboot afterwards. {mixed.advice}"
    return claim


@Rule("driver-too-old", blames_gpus=False)
def driver_too_old(context: Context) -> Claims:
    """The driver is older than the software that needs it.

    What was seen: CUDA error 36 or 222, a libcuda that lacks a basic function, or a torch in
    `--python` that was built for a later major version of CUDA.
    Why it matters: Programs built for a newer CUDA do not start.
    What to do: Upgrade the driver, or use builds for the CUDA version that it supports.
    When this is wrong: An old libcuda on the library path can hide a new driver's.
    Sources: cuda.h.
    """
    if found := failures(context, "driver-too-old"):
        version, logged = got(context.driver.version), found[0].message
        claim = Claim(
            f"{f'Driver {version}' if version else 'The driver'} is too old for the "
            f"{'job' if logged else 'test'}.",
            seen=seen_in(found),
            advice="Upgrade the NVIDIA driver.",
        )
        if logged:
            api = logged.facts.get("api", "")
            supported = int(api) if api.isdecimal() else got(context.driver.cuda_version)
            which = (
                f"CUDA {cuda_version_text(supported)} or older" if supported else "an older CUDA"
            )
            where = " in Windows" if context.host.wsl else ""
            claim.advice = (
                f"Upgrade the NVIDIA driver{where}, or use a build or an image for {which}."
            )
        yield claim
    if (build := job_torch(context)) and too_new(context, build):
        claim = Claim(
            f"torch {build.version} needs CUDA {build.cuda}, but the driver supports only "
            f"{cuda_version_text(build.library_version or 0)}.",
            advice="Upgrade the driver, or install a build that fits it:",
        )
        yield with_install(claim, context, build)


_CUDA_LIBRARY_MISSING_REMEDIES = {
    "driver-part-missing": Remedy(
        "In a container, start it with NVIDIA_DRIVER_CAPABILITIES=all. On a host, install "
        "the package that holds the library, at the driver's version."
    )
}


@Rule("cuda-library-missing", remedies=_CUDA_LIBRARY_MISSING_REMEDIES)
def cuda_library_missing(context: Context) -> Claims:
    """NVML works, but libcuda is not installed.

    What was seen: `libcuda.so.1` could not be loaded.
    Why it matters: nvidia-smi looks normal, and every CUDA program says that there is no driver.
    What to do: Install the driver's CUDA library, or give the container the compute capability.
    When this is wrong: The job may set a library path that this shell lacks.
    Sources: cuda.h.
    """
    if found := failures(context, "cuda-library-missing"):
        claim = Claim("libcuda.so.1 is missing.", seen=seen_in(found))
        claim.advice = "Install the package that holds it, at the driver's version."
        if context.host.container:
            claim.action = "restart-container"
            claim.advice = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        yield claim
