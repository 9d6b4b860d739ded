"""The rule about a driver whose kernel module could not be built."""

import re

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule

_FIRST_ERRORS = "grep -m 5 -i error /var/lib/dkms/nvidia*/*/build/make.log"
_KERNEL_TOO_NEW = (
    "Building it again will fail in the same way. Usually the kernel is newer than this driver "
    "supports: install a later driver, or boot the previous kernel."
)
_DRIVER_REMEDIES = {
    "module-build-failed": Remedy(
        f"{_KERNEL_TOO_NEW} The reason is in DKMS's make.log, or in nvidia-installer.log:",
        _FIRST_ERRORS,
    ),
    "kernel-headers-missing": Remedy(
        "Install linux-headers or kernel-devel at exactly this version, or upgrade the kernel if "
        "the distribution no longer has them:",
        "uname -r",
    ),
    "kernel-compiler-differs": Remedy(
        "Install the gcc that built the kernel, and name it in CC for the driver's build. This "
        "says which that is:",
        "cat /proc/version",
    ),
}


@Rule("driver-build-failed", remedies=_DRIVER_REMEDIES, blames_gpus=False)
def driver_build_failed(context: Context) -> Claims:
    """NVIDIA's kernel module could not be built.

    What was seen: DKMS, akmods or NVIDIA's installer says so, or their build log has an error.
    Why it matters: The GPUs have no driver under that kernel, now or after the next boot.
    What to do: Read the build's first error. Install a driver that supports the kernel, the
    kernel's headers, or the compiler that built it.
    When this is wrong: The build may have been for an old kernel that is never booted.
    Sources: The messages of DKMS, akmods and NVIDIA's installer.
    """
    failure = context.evidence.text and context.evidence.text.failure
    is_a_build = failure and re.search(r"error:|make|build|ompil", failure.first.quote.text)
    says_more = context.shows(*_DRIVER_REMEDIES, "module-unsigned", "bug-report")
    if failure and is_a_build and context.shows("building-the-driver") and not says_more:
        yield Claim(
            "NVIDIA's kernel module could not be built.",
            seen=[cite(failure.first.quote)],
            advice=f"{_KERNEL_TOO_NEW} If the error names a missing tool, install that.",
            confidence="likely",
        )
