"""How the driver is installed: for which kernels, by what, and whether its build failed."""

import os
import re

from gpudoctor.probes.kernel.boot import next_kernel, unenrolled_key
from gpudoctor.probes.kernel.devices import module_file
from gpudoctor.probes.records import DriverInstall, FailedBuild, Host, Kernel
from gpudoctor.system.module_names import NVIDIA_MODULE
from gpudoctor.system.procfs import read_text
from gpudoctor.system.sysfs import attribute, entries
from gpudoctor.workers.server import calling

TYPE_CHECKING = False  # importing `typing` would delay the worker
if TYPE_CHECKING:
    from gpudoctor.model.install import Family

_DKMS = "/var/lib/dkms"
_FAMILIES: "dict[str, Family]" = {
    "ubuntu": "ubuntu",
    "debian": "debian",
    "fedora": "fedora",
    "rhel": "fedora",
    "arch": "arch",
}
# Where each package manager has an entry for an installed package of the driver.
_PACKAGES = {
    "/var/lib/dpkg/info": r"(nvidia-(?:driver|utils|[a-z-]*dkms)[\w-]*)(?::\w+)?\.md5sums",
    "/var/lib/pacman/local": r"(nvidia(?:-\d+xx)?-utils)-.*",
    "/usr/share/licenses": r"(xorg-x11-drv-nvidia.*|nvidia-driver.*)",
}


def read(host: Host) -> None:
    calling("reading the driver's install")
    family, running = _family(), os.uname().release
    trees = _dkms_trees()
    has_akmod = any(name.startswith("nvidia") for name in entries("/usr/src/akmods"))
    has_dkms_unit = os.path.lexists("/etc/systemd/system/multi-user.target.wants/dkms.service")
    release, is_certain = next_kernel(running, family == "arch")
    now = _kernel(running, trees)
    from_the_installer = os.path.exists("/usr/bin/nvidia-uninstall")
    host.install = DriverInstall(
        family=family,
        running=now,
        next=now if release == running else _kernel(release, trees) if release else None,
        next_is_certain=is_certain,
        builder="akmods" if has_akmod else "dkms" if trees else None,
        builds_at_boot=has_akmod or (bool(trees) and has_dkms_unit),
        from_a_container=bool(entries("/run/nvidia/driver")),
        stale_trees=[tree for tree in trees if not os.path.exists(f"{tree}/source/dkms.conf")],
        from_the_installer=from_the_installer,
        package=_driver_package() if from_the_installer else None,
        unenrolled_key=None if os.path.exists("/sys/module/nvidia") else unenrolled_key(),
    )


def _family() -> "Family":
    lines = (read_text("/etc/os-release") or "").splitlines()
    values = (line.partition("=")[2] for line in lines if line.startswith(("ID=", "ID_LIKE=")))
    names = {name.strip("\"'") for value in values for name in value.split()}
    return next((family for name, family in _FAMILIES.items() if name in names), "other")


def _dkms_trees() -> list[str]:
    """One for each version of the driver. nvidia-fs and nvidia-peermem are other modules."""
    modules = [name for name in entries(_DKMS) if re.fullmatch(f"{NVIDIA_MODULE}(-srv)?", name)]
    return [
        f"{_DKMS}/{module}/{version}"
        for module in modules
        for version in entries(f"{_DKMS}/{module}")
        if version[0].isdigit()
    ]


def _kernel(release: str, trees: list[str]) -> Kernel:
    folder, file = f"/lib/modules/{release}", module_file(release)
    return Kernel(
        release=release,
        module=file,
        has_headers=os.path.exists(f"{folder}/build/include"),
        package=attribute(f"{folder}/pkgbase") or None,
        failed_build=None if file else _failed_build(release, trees),
    )


def _failed_build(release: str, trees: list[str]) -> "FailedBuild | None":
    """DKMS leaves make.log in its build folder only after a failure, or while it builds."""
    akmods = "/var/cache/akmods/nvidia"
    logs = [f"{tree}/build/make.log" for tree in reversed(trees)]
    logs += (f"{akmods}/{name}" for name in entries(akmods) if name.endswith(".failed.log"))
    for log in logs:
        text = read_text(log) or ""
        if f"for kernel {release} " not in text[:300] and f"-for-{release}." not in log:
            continue
        # The compiler's error says more than the lines of make that follow from it.
        for sign in (r"(?i:error): ", r"No space left|not found$", r"\*\*\* \w", r"\*\*\* \["):
            if found := re.search(sign, text, re.M):
                line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
                return FailedBuild(log=log, error=line.strip()[-300:])
    return None


def _driver_package() -> str | None:
    found = (
        re.fullmatch(pattern, name)
        for folder, pattern in _PACKAGES.items()
        for name in entries(folder)
        if "nvidia" in name
    )
    return next((match[1] for match in found if match), None)
