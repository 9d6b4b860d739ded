"""Why a kernel has no nvidia module, and what gives it one."""

import shlex
from typing import NamedTuple

from gpudoctor.catalog.matching import messages_in
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.distributions import (
    install_driver,
    install_headers,
    install_ready_module,
    reinstall_driver,
)
from gpudoctor.model.install import DriverInstall, FailedBuild, Kernel
from gpudoctor.text.units import list_text


class Cause(NamedTuple):
    seen: list[str]
    advice: str
    commands: list[str]
    stops_the_build: bool = False  # building it again, as things are, will fail


def install_of(context: Context) -> DriverInstall | None:
    install = context.host.install
    is_ours = install and context.host.owns_the_driver and not install.from_a_container
    return install if is_ours else None


def two_installs(context: Context) -> Cause | None:
    install = install_of(context)
    if not (install and install.package):
        return None
    return Cause(
        [f"The driver is installed twice: by NVIDIA's .run file, and by {install.package}."],
        "Remove the .run file's, and then install the distribution's packages again, since it "
        "takes some of their files with it:",
        ["sudo nvidia-uninstall", *reinstall_driver(install.family)],
    )


def why_no_module(install: DriverInstall, kernel: Kernel) -> Cause:
    release, headers = shlex.quote(kernel.release), install_headers(install.family, kernel)
    build = f"sudo dkms autoinstall -k {release}"
    if install.builder == "akmods":
        build = f"sudo akmods --force --kernels {release}"
    if install.builder == "dkms" and install.stale_trees:
        removal = f"sudo rm -r {shlex.join(install.stale_trees)}"
        seen = f"DKMS stops at {list_text(install.stale_trees)}, whose source is gone."
        return Cause([seen], "Remove what is left, and build:", [removal, *headers, build], True)
    if kernel.failed_build:
        return _after_a_failure(install, kernel.failed_build, build)
    if install.builder and not kernel.has_headers:
        seen = f"The headers of kernel {kernel.release} are not installed."
        return Cause([seen], "Install the headers, and build the module:", [*headers, build], True)
    if install.builder:
        return Cause([], "Build it:", [build])
    if install.from_the_installer:
        seen = "NVIDIA's .run file built the module for one kernel only."
        return Cause([seen], "Run that file again with --dkms, which builds for each.", headers)
    if install.family == "ubuntu":  # which has modules ready for each kernel
        ready = install_ready_module(install.running, kernel.release)
        return Cause([], "Install the driver for it.", ready or install_driver(install.family))
    return Cause([], "Install the driver for it.", [*headers, *install_driver(install.family)])


def _after_a_failure(install: DriverInstall, failure: FailedBuild, build: str) -> Cause:
    seen = [f"{failure.log} says: {failure.error}"]
    kinds = {message.kind for message in messages_in(failure.error)}
    if "No space left" in failure.error:
        return Cause(seen, "Make room on that disk, and build it again:", [build], True)
    if "kernel-compiler-differs" in kinds or failure.error.endswith("not found"):
        advice = "Install the compiler that built that kernel, and build it again:"
        return Cause(seen, advice, [build], True)
    advice = (
        "Building it again will fail in the same way. Usually the kernel is newer than this driver "
        "supports, so stay on an earlier kernel, or install a later driver."
    )
    commands = [] if install.from_the_installer else install_driver(install.family)
    return Cause(seen, advice, commands, True)


def until_loaded(context: Context, cause: Cause) -> Cause:
    """Adds what follows once the running kernel has its module."""
    if rival := next((card.driver for card in context.cards if card.driver), None):
        then = f"When this is done, blacklist {rival} in modprobe.d, and reboot."
        return cause._replace(advice=f"{then} {cause.advice}")
    if cause.commands:
        return cause._replace(commands=[*cause.commands, "sudo modprobe nvidia"])
    return cause
