"""Which processes have an NVIDIA device node open or mapped."""

import ctypes
import os
import re
import stat
from collections import Counter

from gpudoctor.probes.records import Holder, HolderScan, Host
from gpudoctor.system.procfs import (
    Task,
    device_majors,
    list_numbers,
    process,
    read_guarded,
    read_text,
)
from gpudoctor.workers.server import calling

_NODE = r"/dev/nvidia(?:\d+|ctl|-uvm|-uvm-tools|-modeset)"
_KCMP_SYSCALL = {"x86_64": 312, "aarch64": 272, "ppc64le": 354}.get(os.uname().machine)
_KCMP_FILE = 0
_libc = ctypes.CDLL(None)


class _Holdings:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.reader = task.pid  # the thread through which its files can be seen
        self.files: dict[int, str] = {}
        self.mapped: Counter[str] = Counter()
        self.complete = True


def scan(host: Host, thorough: bool) -> None:
    """A thorough scan reads every process's mappings, which is slow on a crowded machine."""
    calling("scanning processes")
    uvm_major = (device_majors() or {}).get("nvidia-uvm")
    found, complete = [], process(1) is not None  # hidepid hides init first
    for pid in list_numbers("/proc"):
        task = process(pid)
        if task is None or task.kernel_thread or _is_our_worker(task):
            continue
        try:
            holdings = _inspect(task, uvm_major, thorough)
        except PermissionError:
            complete = False
            continue
        except OSError:
            continue  # it ended
        complete &= holdings.complete
        if holdings.files or holdings.mapped:
            found.append(holdings)
    owners = [one for one in found if "/dev/nvidia-uvm" in one.mapped]
    host.holders = HolderScan(holders=[_describe(one, owners) for one in found], complete=complete)


def _is_our_worker(task: Task) -> bool:
    return task.parent == os.getppid() and task.name.startswith("gpudoctor:") and not task.dying


def _inspect(task: Task, uvm_major: int | None, thorough: bool) -> _Holdings:
    holdings = _Holdings(task)
    # A zombie leader shows no files, though its live threads hold them all.
    threads = task.threads() if task.state == "Z" else [task]
    for thread in threads:
        for name in os.listdir(f"{thread.directory}/fd"):
            if node := _node_behind(f"{thread.directory}/fd/{name}", uvm_major):
                holdings.files[int(name)] = node
        if holdings.files or thorough:
            maps = read_guarded(f"{thread.directory}/maps")
            holdings.mapped = Counter(
                re.findall(rf" ({_NODE})(?: \(deleted\))?$", maps or "", re.M)
            )
            if maps is None and os.path.exists(thread.directory):
                holdings.complete = False
        if holdings.files or holdings.mapped:
            holdings.reader = thread.pid
            return holdings
    # A process stuck closing the device has neither; only where it waits gives it away.
    for thread in threads:
        if thorough and thread.state == "D" and "[nvidia_uvm]" in _kernel_stack(thread):
            holdings.files[-1] = "/dev/nvidia-uvm"
    return holdings


def _kernel_stack(thread: Task) -> str:
    return "".join(read_text(f"{thread.directory}/{name}") or "" for name in ("stack", "wchan"))


def _node_behind(link: str, uvm_major: int | None) -> str | None:
    try:
        target = os.readlink(link).removesuffix(" (deleted)")
        if re.fullmatch(_NODE, target):
            return target
        # A renamed node is known by its number. Other files are not worth a stat that may hang.
        if not (target.startswith("/dev/") or "/nvidia" in target):
            return None
        status = os.stat(link)
    except OSError:
        return None
    if not stat.S_ISCHR(status.st_mode):
        return None
    major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
    if major == uvm_major:
        return "/dev/nvidia-uvm-tools" if minor else "/dev/nvidia-uvm"
    if major == 195:
        return "/dev/nvidia" + {255: "ctl", 254: "-modeset"}.get(minor, str(minor))
    return None


def _inherited_a_context(holdings: _Holdings) -> bool:
    """cuInit maps the control node once, and a context maps it ten times more at the least."""
    gpus = sum(node[-1].isdecimal() for node in holdings.mapped)
    return holdings.task.is_fork and holdings.mapped["/dev/nvidiactl"] > gpus + 2


def _describe(holdings: _Holdings, owners: list[_Holdings]) -> Holder:
    task = holdings.task
    return Holder(
        pid=task.pid,
        name=task.name,
        user=task.user(),
        started=task.started,
        ancestors=task.ancestors(),
        stuck=task.is_stuck(),
        unit=task.unit(),
        container=task.container(),
        opened=sorted(set(holdings.files.values())),
        mapped=sorted(holdings.mapped),
        inherited=_inherited_a_context(holdings),
        shares_with=_shares_with(holdings, owners),
    )


def _shares_with(holdings: _Holdings, owners: list[_Holdings]) -> list[int] | None:
    """The context owners that it was forked from, however far it has been re-parented."""
    if holdings in owners:
        return []
    gpus = {node for node in holdings.mapped if node[-1].isdecimal()}
    files = [number for number, node in holdings.files.items() if node in gpus]
    if gpus and (not files or _KCMP_SYSCALL is None):
        return None
    sharers = []
    for owner in owners:
        answers = [
            _libc.syscall(_KCMP_SYSCALL, holdings.reader, owner.reader, _KCMP_FILE, both, both)
            for both in (ctypes.c_ulong(number) for number in files if number in owner.files)
        ]
        if -1 in answers:
            return None
        # Ranks forked from a launcher that used NVML share a few files without sharing a context.
        if answers.count(0) * 2 > len(files):
            sharers.append(owner.task.pid)
    return sharers
