"""What the kernel and kmod say about NVIDIA's modules and device nodes. It only reads."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass

from gpudoctor.model.host import CONTROL_NODE, UVM_NODE
from gpudoctor.remediation.plan import NodeSpec
from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.system.procfs import device_majors, list_numbers, process, read_text

UVM_FOLDER = "/sys/module/nvidia_uvm"


@dataclass
class ModuleFile:
    """The file that modprobe would load."""

    name: str
    path: str
    version: str = ""
    kernel: str = ""
    signed: bool = False


def uvm_state() -> str | None:
    """Live, Loading or Unloading; None if the module is out."""
    row = re.search(r"^nvidia_uvm \S+ \S+ \S+ (\w+)", read_text("/proc/modules") or "", re.M)
    return row[1] if row else None


def uvm_use_count() -> int | None:
    text = (read_text(f"{UVM_FOLDER}/refcnt") or "").strip()
    return int(text) if text.lstrip("-").isdecimal() else None


def uvm_major() -> int | None:
    return (device_majors() or {}).get("nvidia-uvm")


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def load_time_parameters() -> dict[str, str]:
    """The read-only ones. A writable one is run-time state, which a reload is meant to clear."""
    parameters = {}
    for name in list_folder(f"{UVM_FOLDER}/parameters"):
        path = f"{UVM_FOLDER}/parameters/{name}"
        value = (read_text(path) or "").strip()
        if value not in ("", "(null)") and not os.stat(path).st_mode & 0o222:
            parameters[name] = value
    return parameters


def signatures_enforced() -> bool:
    lockdown = read_text("/sys/kernel/security/lockdown") or "[none]"
    forced = (read_text("/sys/module/module/parameters/sig_enforce") or "").startswith("Y")
    return forced or "[none]" not in lockdown


def find_module(name: str) -> ModuleFile | str:
    """The file that `modprobe name` would load, or why there is none."""
    modprobe, modinfo = find_program("modprobe"), find_program("modinfo")
    if not (modprobe and modinfo):
        return "kmod is not installed"
    shown = run_program((modprobe, "--show-depends", name))
    if shown.status != 0 or not shown.out.strip():
        return shown.complaint
    # Soft dependencies may follow the module itself, so look for it by name.
    ending = "[-_]uvm" if name.endswith("uvm") else ""
    spelled = rf"nvidia(?:[-_](?:current|open|tesla|legacy|\d+x*))*{ending}"
    # Debian renames the files, and maps the usual names to them with an install rule.
    rule = rf"^install .*modprobe .*?(?:-i|--ignore-install) ({spelled})(?:\s|$)"
    found = re.search(rule, shown.out, re.M) or re.search(
        rf"^insmod (\S*/{spelled}\.ko\S*)", shown.out, re.M
    )
    if found is None:
        return f"modprobe would do this instead: {shown.out.strip().splitlines()[-1]}"
    info = run_program((modinfo, found[1]))
    if info.status != 0:
        return info.complaint
    facts = dict(re.findall(r"^(\w+): +(.*)$", info.out, re.M))
    path = str(facts.get("filename", found[1]))
    return ModuleFile(
        name=os.path.basename(path).partition(".ko")[0],
        path=path,
        version=facts.get("version", ""),
        kernel=facts.get("vermagic", "").partition(" ")[0],
        signed="sig_id" in facts or "signer" in facts,
    )


def configured_options(module: str, modprobe: str) -> dict[str, str]:
    """The options that the module will get at the next boot."""
    config = run_program((modprobe, "--showconfig")).out
    lines = re.findall(rf"^options {re.escape(module.replace('-', '_'))} (.*)", config, re.M)
    return {name: value.strip('"') for name, value in re.findall(r"(\w+)=(\S*)", " ".join(lines))}


def node_specs() -> tuple[NodeSpec, ...]:
    """New nodes are as open as the old ones were, or else as the driver's control node is."""
    specs = []
    for minor, path in enumerate((UVM_NODE, f"{UVM_NODE}-tools")):
        model = _device(path) or _device(CONTROL_NODE)
        owner = f"{model.st_uid}:{model.st_gid}" if model else "0:0"
        specs.append(NodeSpec(path, minor, stat.S_IMODE(model.st_mode) if model else 0o666, owner))
    return tuple(specs)


def node_is_right(node: NodeSpec, major: int) -> bool:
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
