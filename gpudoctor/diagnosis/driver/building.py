"""Rules about a kernel module that could not be built, or that the next boot will lack."""

import re

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.installation import lacks_the_module
from gpudoctor.diagnosis.driver.modules import install_of, until_loaded, why_no_module
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.install import DriverInstall, Kernel
from gpudoctor.model.report import Report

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


@Rule("driver-build-failed", remedies=_DRIVER_REMEDIES, blames_gpus=False, consults=("host.pci",))
def driver_build_failed(context: Context) -> Claims:
    """NVIDIA's kernel module could not be built.

    What was seen: DKMS, akmods or NVIDIA's installer says so, or their build log has an error.
    A check finds that log, missing headers or a stale DKMS tree where the running kernel has no
    module.
    Why it matters: The GPUs have no driver under that kernel, now or after the next boot.
    What to do: Read the build's first error. Install a driver that supports the kernel, the
    kernel's headers, or the compiler that built it.
    When this is wrong: The build may have been for an old kernel that is never booted.
    Sources: The messages of DKMS, akmods and NVIDIA's installer.
    """
    if (install := install_of(context)) and lacks_the_module(context):
        cause = until_loaded(context, why_no_module(install, install.running))
        if cause.stops_the_build:
            yield Claim(
                f"NVIDIA's module could not be built for kernel {install.running.release}.",
                seen=cause.seen,
                advice=cause.advice,
                commands=cause.commands,
            )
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


@Rule("next-boot-no-driver", "warning", blames_gpus=False, consults=("host.modules",))
def next_boot_no_driver(context: Context) -> Claims:
    """The kernel that the next boot takes has no NVIDIA module.

    What was seen: The driver runs now, but the newest installed kernel, or the one that GRUB is
    told to boot, has no nvidia module in its list.
    Why it matters: The GPUs will be gone after the next reboot, which may be days away.
    What to do: Before you reboot, build or install the module with the commands in the finding.
    When this is wrong: An upgrade may be building it just now. Where GRUB's default is a number
    that cannot be followed, this is only a note. An install that builds at boot is no fault,
    unless its build for that kernel has already failed.
    Sources: The layouts of DKMS, akmods and kmod; GRUB's manual.
    """
    install = install_of(context)
    if not (install and install.next and context.host.module("nvidia")):
        return
    kernel = install.next
    if kernel.has_module is False and _comes_from_disk(install) and not _builds(install, kernel):
        cause = why_no_module(install, kernel)
        boots = "takes" if install.next_is_certain else "may take"
        yield Claim(
            f"Kernel {kernel.release}, which the next boot {boots}, has no NVIDIA module.",
            seen=cause.seen,
            advice=f"Do not reboot yet, or the GPUs will be gone. {cause.advice}",
            commands=cause.commands,
            severity=None if install.next_is_certain else "info",
            confidence="likely",
        )


def _comes_from_disk(install: DriverInstall) -> bool:
    """Some systems load it with insmod from a folder of their own, at every boot."""
    was_upgraded = install.family == "arch" and install.running.has_module is None
    return bool(install.running.has_module or install.builder or was_upgraded)


def _builds(install: DriverInstall, kernel: Kernel) -> bool:
    """akmods brings the headers with each kernel, and DKMS does not."""
    can_build = install.builder == "akmods" or (kernel.has_headers and not install.stale_trees)
    return install.builds_at_boot and can_build and not kernel.failed_build


def before_a_reboot(report: Report) -> str:
    """What must be said beside any step that may end in a reboot. Usually nothing."""
    install = report.evidence.host.install
    is_found = any(one.id == "next-boot-no-driver" for one in report.findings)
    if not (is_found and install and install.next):
        return ""
    release = install.next.release
    return f"Before any reboot, see next-boot-no-driver: kernel {release} has no NVIDIA module."


def warn_of_the_next_boot(_: Context, report: Report) -> None:
    """A reboot is the last resort of nearly every step on the machine, so each gets the warning."""
    if not (warning := before_a_reboot(report)):
        return
    for found in report.findings:
        is_on_the_machine = (found.advice or found.commands) and not found.of_the_job
        if is_on_the_machine and found.id != "next-boot-no-driver":
            found.advice = f"{warning} {found.advice}".strip()
