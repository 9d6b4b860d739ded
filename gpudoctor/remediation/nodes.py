"""The driver's device nodes. It only reads."""

import glob
import os
import stat
from contextlib import suppress

from gpudoctor.model.host import CONTROL_NODE, UVM_NODE
from gpudoctor.remediation.plan import FIXED_MAJOR, UVM_DRIVER, NodeSpec
from gpudoctor.system.procfs import device_majors, list_numbers, process


def major_of(driver: str) -> int | None:
    return FIXED_MAJOR if driver == "nvidia" else (device_majors() or {}).get(driver)


def uvm_specs() -> tuple[NodeSpec, ...]:
    """New nodes are as open as the old ones were, or else as the driver's control node is."""
    specs = []
    for minor, path in enumerate((UVM_NODE, f"{UVM_NODE}-tools")):
        model = _device(path) or _device(CONTROL_NODE)
        owner = f"{model.st_uid}:{model.st_gid}" if model else "0:0"
        specs.append(NodeSpec(path, minor, stat.S_IMODE(model.st_mode) if model else 0o666, owner))
    return tuple(specs)


def all_specs() -> dict[str, tuple[NodeSpec, ...]]:
    """The nodes that are there now, by their driver's name in /proc/devices."""
    drivers = {major: name for name, major in (device_majors() or {}).items()}
    drivers[FIXED_MAJOR] = "nvidia"  # its name there has changed between versions
    specs = {UVM_DRIVER: uvm_specs()}
    for path in sorted(glob.glob("/dev/nvidia*") + glob.glob("/dev/nvidia*/*")):
        status = _device(path)
        driver = drivers.get(os.major(status.st_rdev), "") if status else ""
        if status and driver.startswith("nvidia") and not path.startswith(UVM_NODE):
            owner, mode = f"{status.st_uid}:{status.st_gid}", stat.S_IMODE(status.st_mode)
            spec = NodeSpec(path, os.minor(status.st_rdev), mode, owner)
            specs[driver] = (*specs.get(driver, ()), spec)
    return specs


def is_right(node: NodeSpec, major: int) -> bool:
    status = _device(node.path)
    return status is not None and status.st_rdev == os.makedev(major, node.minor)


def containers_with_stale_nodes(major: int) -> list[str]:
    stale: dict[object, str] = {}
    for pid in list_numbers("/proc"):
        status, task = _device(f"/proc/{pid}/root{UVM_NODE}"), process(pid)
        if status and task and os.major(status.st_rdev) != major:
            name = task.container() or f"the one with PID {pid} ({task.name})"
            stale.setdefault((status.st_dev, status.st_ino), name)
    return list(stale.values())


def _device(path: str) -> os.stat_result | None:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):
            return status
    return None
