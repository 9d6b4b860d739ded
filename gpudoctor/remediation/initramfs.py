"""Whether the initramfs has its own copy of the nvidia module, and how to rebuild it here."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.system.module_names import NVIDIA_MODULE
from gpudoctor.system.procfs import read_text

# The program that builds it, its option for that, the one that lists it, and where it lies.
_KINDS = (
    ("update-initramfs", "-u", "lsinitramfs", ["initrd.img-{kernel}"]),
    ("mkinitcpio", "-P", "lsinitcpio", ["initramfs-{package}.img"]),
    ("dracut", "--force", "lsinitrd", ["initramfs-{kernel}.img", "initrd-{kernel}"]),
)


class Initramfs(NamedTuple):
    rebuild: str
    lister: str
    image: str | None


def find() -> Initramfs | None:
    """Where two builders are installed, the one whose image is there."""
    kernel = os.uname().release
    package = (read_text(f"/lib/modules/{kernel}/pkgbase") or "linux").strip()
    found = []
    for builder, option, lister, names in _KINDS:
        images = (f"/boot/{name.format(kernel=kernel, package=package)}" for name in names)
        if find_program(builder):
            image = next(filter(os.path.exists, images), None)
            found.append(Initramfs(f"sudo {builder} {option}", lister, image))
    return min(found, key=lambda one: one.image is None, default=None)


@cache
def has_nvidia(initramfs: Initramfs) -> bool | None:
    """None if it cannot be listed, as where only root may read it."""
    lister = find_program(initramfs.lister)
    if not (lister and initramfs.image):
        return None
    listing = run_program((lister, initramfs.image), timeout=60)
    if listing.status != 0 or not listing.out:
        return None
    return bool(re.search(rf"/{NVIDIA_MODULE}\.ko", listing.out))


def _rebuild_it(command: str) -> str:
    return f"Rebuild it with `{command}`." if command else "Rebuild it."


def before_a_reboot(advice: Callable[[str], str] = _rebuild_it) -> str:
    """`advice` is given the command that rebuilds it. Empty if the module is not in it."""
    initramfs = find()
    inside = has_nvidia(initramfs) if initramfs else None
    what_to_do = advice(initramfs.rebuild if initramfs else "")
    if inside is not None:
        return f"First, the nvidia module is in your initramfs. {what_to_do}" if inside else ""
    how = ""
    if initramfs and initramfs.image:
        how = f" (`sudo {initramfs.lister} {initramfs.image} | grep nvidia.ko`)"
    return f"First see whether the nvidia module is in your initramfs{how}, and if so: {what_to_do}"


def is_older_than(path: str) -> bool:
    initramfs = find()
    try:
        # A package gives its files the time at which they were built, but not the ctime.
        return os.stat((initramfs and initramfs.image) or "").st_mtime < os.stat(path).st_ctime
    except OSError:
        return False
