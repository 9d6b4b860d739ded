"""Which kernel the next boot takes, and whether Secure Boot trusts a module that is built here."""

import os
import re
from contextlib import suppress

from gpudoctor.system.procfs import read_text
from gpudoctor.system.sysfs import attribute, entries, read_bytes

_IMAGES = ("/lib/modules/{}/vmlinuz", "/boot/vmlinuz-{}", "/boot/Image-{}", "/boot/vmlinux-{}")
_EFI = "/sys/firmware/efi/efivars"
_SECURE_BOOT = f"{_EFI}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# The certificates with which Ubuntu, DKMS and akmods sign.
_KEYS = (
    "/var/lib/shim-signed/mok/MOK.der",
    "/var/lib/dkms/mok.pub",
    "/etc/pki/akmods/certs/public_key.der",
)


def next_kernel(running: str, is_arch: bool) -> tuple[str | None, bool]:
    """Its release, and whether that is certain. None on a machine that boots from elsewhere."""
    installed = [
        release
        for release in entries("/lib/modules")
        if any(os.path.exists(image.format(release)) for image in _IMAGES)
    ]
    if running not in installed and not is_arch:  # whose upgrade removes the running kernel
        return None, True
    default = _grub_default()
    if pinned := [release for release in installed if release in default]:
        return max(pinned, key=len), True
    alike = [one for one in installed if _variant(one, is_arch) == _variant(running, is_arch)]
    return max(alike, key=_version_order, default=None), default in ("", "0")


def _version_order(release: str) -> list[int]:
    """A number is later than a word in its place, as 427.2.el9 is later than 427.el9."""
    return [int(part) if part.isdecimal() else -1 for part in re.findall(r"\d+|[a-z]+", release)]


def _variant(release: str, is_arch: bool) -> str:
    """Arch's linux-lts and Fedora's +debug are chosen by hand. Elsewhere the newest is booted."""
    found = re.search(r"[a-z]+$" if is_arch else r"\+(?:debug|rt|64k)$", release)
    return found[0] if found else ""


def _grub_default() -> str:
    """The entry that GRUB is told to boot. Often only root can read the saved one."""
    more = (f"grub.d/{name}" for name in sorted(entries("/etc/default/grub.d")))
    files = ["grub", *(name for name in more if name.endswith(".cfg"))]
    default = _last_value("GRUB_DEFAULT", [f"/etc/default/{name}" for name in files])
    if default == "saved":
        return _last_value("saved_entry", ["/boot/grub/grubenv", "/boot/grub2/grubenv"])
    return default


def _last_value(name: str, files: list[str]) -> str:
    lines = (line.strip() for file in files for line in (read_text(file) or "").splitlines())
    values = [line.partition("=")[2] for line in lines if line.startswith(f"{name}=")]
    return values[-1].partition(" #")[0].strip("\"' ") if values else ""


def unenrolled_key() -> str | None:
    """The certificate of the key that signs here, if the kernel wants one and has no such key."""
    with suppress(OSError):
        lockdown = attribute("/sys/kernel/security/lockdown")
        if "[none]" in lockdown or read_bytes(_SECURE_BOOT)[4:] != b"\1":
            return None
        lists = (name for name in entries(_EFI) if name.startswith(("MokListRT", "db-")))
        enrolled = b"".join(read_bytes(f"{_EFI}/{name}", 1 << 20) for name in lists)
        keys = [key for key in _KEYS if os.access(key, os.R_OK)]
        if keys and not any(read_bytes(key, 1 << 16) in enrolled for key in keys):
            return keys[0]
    return None
