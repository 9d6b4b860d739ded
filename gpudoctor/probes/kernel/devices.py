"""The kernel's view of the driver: modules, device nodes and the PCI bus."""

import ctypes
import errno
import glob
import os
import re
import stat

from gpudoctor.system.procfs import device_majors, read_text
from gpudoctor.workers.server import calling, put, unavailable

_UVM_NODE = "/dev/nvidia-uvm"
_PCI_DEVICES = "/sys/bus/pci/devices"
_libc = ctypes.CDLL(None, use_errno=True)


def read_devices() -> None:
    calling("reading modules and device nodes")
    majors = device_majors()
    paths = glob.glob("/dev/nvidia*")
    nodes = {path: node for path in sorted(paths) if (node := _node(path))}
    put(
        modules=_modules(),
        majors=unavailable("unsupported", "no /proc/devices") if majors is None else majors,
        nodes=nodes,
    )
    read_pci()
    uvm = nodes.get(_UVM_NODE)
    # Opening a node with another number would open some other driver's device.
    if uvm and majors and (uvm["major"], uvm["minor"]) == (majors.get("nvidia-uvm"), 0):
        put(uvm_open=_open_uvm())
    else:
        put(uvm_open=unavailable("unsupported", "no such device"))


def read_module_files() -> None:
    calling("reading the list of installed modules")
    index = read_text(f"/lib/modules/{os.uname().release}/modules.dep")
    if index is None:
        put(module_installed=unavailable("unsupported", "no modules.dep"))
    else:
        # Distributions rename it: nvidia-current, nvidia-current-open, nvidia-tesla-470, nvidia_384
        name = r"/nvidia(?:[-_](?:current|open|tesla|legacy|\d+x*))*\.ko[^:\n]*:"
        put(module_installed=bool(re.search(name, index)))


def read_driver_gpus() -> None:
    """This takes the driver's lock, so it is asked for only when NVML's list is in doubt."""
    gpus = []
    for path in sorted(glob.glob("/proc/driver/nvidia/gpus/*/information")):
        calling(f"read {path}")
        rows = (line.partition(":") for line in (read_text(path) or "").splitlines())
        facts = {name.strip(): value.strip() for name, _, value in rows}
        uuid, minor = facts.get("GPU UUID", "?"), facts.get("Device Minor", "")
        gpus.append(
            {
                "address": path.split("/")[-2],
                "uuid": None if "?" in uuid else uuid,
                "minor": int(minor) if minor.isdecimal() else None,
                "excluded": "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")),
            }
        )
    put(driver_gpus=gpus)


def _modules() -> object:
    text = read_text("/proc/modules")
    if text is None:
        return unavailable("unsupported", "no /proc/modules")
    return {
        name: {
            "version": (read_text(f"/sys/module/{name}/version") or "").strip() or None,
            "use_count": int(users) if users.isdecimal() else None,
        }
        for name, users in re.findall(r"^(nvidia\w*|nouveau|nova_core) \d+ (\S+)", text, re.M)
    }


def _node(path: str) -> dict[str, object] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISCHR(status.st_mode):
        is_caps_folder = stat.S_ISDIR(status.st_mode) and "-caps" in path
        return None if is_caps_folder else {"major": None, "minor": None}
    # access() consults the device cgroup as open() does, but wakes no GPU. os.access hides errno.
    allowed = _libc.access(os.fsencode(path), os.R_OK | os.W_OK) == 0
    return {
        "major": os.major(status.st_rdev),
        "minor": os.minor(status.st_rdev),
        "refusal": None if allowed else errno.errorcode.get(ctypes.get_errno()),
    }


def _open_uvm() -> str:
    calling(f"open {_UVM_NODE}")
    try:
        os.close(os.open(_UVM_NODE, os.O_RDWR | os.O_CLOEXEC))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, "unknown")
    return "ok"


def read_pci() -> None:
    calling("reading the PCI inventory")
    try:
        addresses = sorted(os.listdir(_PCI_DEVICES))
    except OSError:
        put(pci=unavailable("unsupported", "no PCI bus in sysfs"))
        return
    gpus, nvswitch = [], False
    for address in addresses:
        folder = f"{_PCI_DEVICES}/{address}"
        if (read_text(f"{folder}/vendor") or "").strip() != "0x10de":
            continue
        kind = read_text(f"{folder}/class") or ""
        nvswitch |= kind.startswith("0x0680")
        # The other functions are audio, USB and SR-IOV virtual GPUs.
        if kind.startswith("0x03") and not os.path.lexists(f"{folder}/physfn"):
            slot_width = (read_text(f"{folder}/../max_link_width") or "").strip()
            gpus.append(
                {
                    "address": address,
                    "driver": _bound_driver(folder),
                    "slot_width": int(slot_width) if slot_width.isdecimal() else None,
                }
            )
    put(pci=gpus, nvswitch=nvswitch)


def _bound_driver(folder: str) -> str | None:
    try:
        return os.path.basename(os.readlink(f"{folder}/driver"))
    except OSError:
        return None
