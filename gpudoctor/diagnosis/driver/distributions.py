"""Each family of distributions' own commands."""

import re
import shlex

from gpudoctor.diagnosis.context import Context
from gpudoctor.model.install import Family, Kernel

_APT = "sudo apt-get install"
COMPILER_COMMANDS: dict[Family, str] = {
    **dict.fromkeys(("debian", "ubuntu", "other"), f"{_APT} build-essential python3-dev"),
    "fedora": "sudo dnf install gcc gcc-c++ python3-devel",
    "arch": "sudo pacman -S base-devel",
}
# Each installs the driver that the distribution has now. Fedora's is RPM Fusion's.
_DRIVER_COMMANDS: dict[Family, str] = {
    "ubuntu": "sudo ubuntu-drivers install",
    "debian": f"{_APT} nvidia-driver",
    "fedora": "sudo dnf install --best akmod-nvidia xorg-x11-drv-nvidia-cuda",
    "arch": "sudo pacman -Syu nvidia-open-dkms",
}
_REINSTALL_COMMANDS: dict[Family, str] = {
    **dict.fromkeys(("debian", "ubuntu"), f"{_APT} --reinstall '~i~nnvidia'"),
    "fedora": "sudo dnf reinstall '*nvidia*'",
    "arch": "sudo pacman -S $(pacman -Qqn | grep nvidia)",
}
_HEADERS_COMMANDS: dict[Family, str] = {
    **dict.fromkeys(("debian", "ubuntu"), f"{_APT} linux-headers-{{release}}"),
    "fedora": "sudo dnf install kernel-devel-{release}",
    "arch": "sudo pacman -S {package}-headers",
}


def family_of(context: Context) -> Family:
    return context.host.install.family if context.host.install else "other"


def install_driver(family: Family) -> list[str]:
    return [_DRIVER_COMMANDS[family]] if family in _DRIVER_COMMANDS else []


def reinstall_driver(family: Family) -> list[str]:
    return [_REINSTALL_COMMANDS[family]] if family in _REINSTALL_COMMANDS else []


def install_ready_module(running: Kernel, release: str) -> list[str]:
    """Ubuntu's package for that kernel, of the same driver as the running kernel's."""
    found = re.match(r"kernel/nvidia-(\d+(?:srv)?(?:-open)?)/", running.module or "")
    if found is None:
        return []
    driver = found[1].replace("srv", "-server")
    return [f"{_APT} linux-modules-nvidia-{driver}-{shlex.quote(release)}"]


def install_headers(family: Family, kernel: Kernel) -> list[str]:
    """Nothing if they are there, or the command is not known."""
    if kernel.has_headers or family not in _HEADERS_COMMANDS:
        return []
    release, package = shlex.quote(kernel.release), shlex.quote(kernel.package or "linux")
    return [_HEADERS_COMMANDS[family].format(release=release, package=package)]
