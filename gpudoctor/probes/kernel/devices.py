"""The kernel's view of the driver: modules and device nodes."""

from __future__ import annotations

import ctypes
import errno
import glob
import os
import re
import stat

from gpudoctor.probes.records import DeviceNode, DriverGpu, Host, Module, Reading, Unavailable
from gpudoctor.system.module_names import NVIDIA_MODULE
from gpudoctor.system.procfs import device_majors, read_text
from gpudoctor.workers.server import calling, calling_driver

_UVM_NODE = "/dev/nvidia-uvm"
_libc = ctypes.CDLL(None, use_errno=True)


def read_devices(host: Host) -> None:
    calling("reading modules and device nodes")
    majors = device_majors()
    nodes = read_nodes()
    host.modules, host.nodes = _modules(), nodes
    host.majors = (
        Unavailable(unavailable="unsupported", detail="no /proc/devices")
        if majors is None
        else majors
    )
    uvm = nodes.get(_UVM_NODE)
    # Opening a node with another number would open some other driver's device.
    if uvm and majors and (uvm.major, uvm.minor) == (majors.get("nvidia-uvm"), 0):
        host.uvm_open = _open_uvm()
    else:
        host.uvm_open = Unavailable(unavailable="unsupported", detail="no such device")


def read_nodes() -> dict[str, DeviceNode]:
    """This asks nothing of the driver."""
    return {path: node for path in sorted(glob.glob("/dev/nvidia*")) if (node := _node(path))}


def read_module_files(host: Host) -> None:
    calling("reading the list of installed modules")
    file = module_file(os.uname().release)
    if file is None:
        host.module_installed = Unavailable(unavailable="unsupported", detail="no modules.dep")
    else:
        host.module_installed = bool(file)


def module_file(release: str) -> str | None:
    """That kernel's nvidia module. Empty if it has none, and None if its list is not there."""
    index = read_text(f"/lib/modules/{release}/modules.dep")
    if index is None:
        return None
    # A pattern would take milliseconds over the whole list, and modules from outside come last.
    end = len(index)
    while (place := index.rfind("/nvidia", 0, end)) >= 0:
        end = index.rfind("\n", 0, place) + 1
        file = index[end : index.find(":", end)]
        if re.search(rf"/{NVIDIA_MODULE}\.ko", file):
            return file
    return ""


def read_driver_gpus(host: Host) -> None:
    """This takes the driver's lock, so it is asked for only when NVML's list is in doubt."""
    gpus = []
    for path in sorted(glob.glob("/proc/driver/nvidia/gpus/*/information")):
        calling_driver(f"read {path}")
        rows = (line.partition(":") for line in (read_text(path) or "").splitlines())
        facts = {name.strip(): value.strip() for name, _, value in rows}
        uuid, minor = facts.get("GPU UUID", "?"), facts.get("Device Minor", "")
        gpus.append(
            DriverGpu(
                address=path.split("/")[-2],
                uuid=None if "?" in uuid else uuid,
                minor=int(minor) if minor.isdecimal() else None,
                excluded="Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")),
            )
        )
    host.driver_gpus = gpus


def _modules() -> Reading[dict[str, Module]]:
    text = read_text("/proc/modules")
    if text is None:
        return Unavailable(unavailable="unsupported", detail="no /proc/modules")
    return {
        name: Module(
            version=(read_text(f"/sys/module/{name}/version") or "").strip() or None,
            use_count=int(users) if users.isdecimal() else None,
        )
        for name, users in re.findall(r"^(nvidia\w*|nouveau|nova_core) \d+ (\S+)", text, re.M)
    }


def _node(path: str) -> DeviceNode | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISCHR(status.st_mode):
        is_caps_folder = stat.S_ISDIR(status.st_mode) and "-caps" in path
        return None if is_caps_folder else DeviceNode(major=None, minor=None)
    # access() consults the device cgroup as open() does, but wakes no GPU. os.access hides errno.
    allowed = _libc.access(os.fsencode(path), os.R_OK | os.W_OK) == 0
    return DeviceNode(
        major=os.major(status.st_rdev),
        minor=os.minor(status.st_rdev),
        refusal=None if allowed else errno.errorcode.get(ctypes.get_errno()),
    )


def _open_uvm() -> str:
    calling_driver(f"open {_UVM_NODE}")
    try:
        os.close(os.open(_UVM_NODE, os.O_RDWR | os.O_CLOEXEC))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, "unknown")
    return "ok"
