"""What NCCL depends on in the host: its library, the network, shared memory, ACS and the IOMMU."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import struct
import sys
from contextlib import suppress
from importlib.util import find_spec

from gpudoctor.probes.libraries import loaded_path, loaded_paths
from gpudoctor.probes.records import Nccl, Reading, Unavailable
from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling

_LIBRARY = "libnccl.so.2"
_IN_WHEELS = ("nvidia/nccl/lib", "torch/lib")
_ACS_CAPABILITY, _ACS_REDIRECTS = 0x000D, 0b1101  # source validation, request and completion


def locate(nccl: Nccl, import_path: list[str] | None) -> None:
    """Find the libnccl that a job with this import path would load."""
    nccl.multi_rank_enabled = os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1"
    nccl.bad_interfaces = _unmatched_interfaces()
    _load(nccl, import_path)


def _load(nccl: Nccl, import_path: list[str] | None) -> None:
    folders = import_path or sys.path
    candidates = [f"{folder}/{place}/{_LIBRARY}" for folder in folders for place in _IN_WHEELS]
    # conda keeps it two levels above site-packages.
    candidates += [f"{f}/../../{_LIBRARY}" for f in folders if f.endswith("site-packages")]
    preloaded = loaded_paths(("libnccl.so",))  # LD_PRELOAD comes before torch's own copy
    for candidate in (*preloaded, *filter(os.path.exists, candidates), _LIBRARY):
        calling("dlopen libnccl")
        with suppress(OSError, AttributeError):
            version = ctypes.c_int()
            ctypes.CDLL(candidate).ncclGetVersion(ctypes.byref(version))
            found = loaded_path("libnccl.so") if candidate == _LIBRARY else None
            nccl.version, nccl.library = version.value, found or os.path.normpath(candidate)
            return


def locate_for_job(nccl: Nccl) -> None:
    """In the job's own interpreter. Nothing is found for a torch that has NCCL built in."""
    import subprocess

    spec = find_spec("torch")
    library = f"{os.path.dirname(spec.origin)}/lib/libtorch_cuda.so" if spec and spec.origin else ""
    if os.path.exists(library):
        calling("asking ldd for torch's NCCL")
        needs = subprocess.run(["ldd", library], capture_output=True, text=True).stdout
        if "libnccl" not in needs:
            return
    _load(nccl, None)


def read_settings(nccl: Nccl, addresses: list[str]) -> None:
    calling("reading /dev/shm, ACS and IOMMU settings")
    with suppress(OSError):
        shm = os.statvfs("/dev/shm")
        nccl.shm_free = shm.f_bavail * shm.f_frsize
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    folders = [f"/sys/bus/pci/devices/{address}" for address in addresses]
    modes = {(read_text(f"{folder}/iommu_group/type") or "").strip() for folder in folders}
    nccl.memlock = None if memlock == resource.RLIM_INFINITY else memlock
    nccl.iommu = sorted(modes - {""})
    nccl.acs = _redirecting_bridges(folders)


def remove_segments(_: Nccl, pids: list[int]) -> None:
    """NCCL unlinks its shared memory once every rank has attached. These ranks never will."""
    calling("removing NCCL's shared memory")
    maps = "".join(read_text(f"/proc/{pid}/maps") or "" for pid in pids)
    for path in set(re.findall(r" (/dev/shm/nccl-[\w-]+)$", maps, re.M)):
        with suppress(OSError):
            os.unlink(path)


def _unmatched_interfaces() -> str | None:
    wanted = os.environ.get("NCCL_SOCKET_IFNAME")
    if not wanted:
        return None
    import psutil  # slow to import, and rarely needed

    names = [name for name in wanted.removeprefix("^").removeprefix("=").split(",") if name]
    names = [name.partition(":")[0] for name in names]
    exact, negated = wanted.removeprefix("^").startswith("="), wanted.startswith("^")
    for interface, addresses in psutil.net_if_addrs().items():
        listed = interface in names if exact else interface.startswith(tuple(names))
        if listed != negated and any(one.family != psutil.AF_LINK for one in addresses):
            return None
    return wanted


def _redirecting_bridges(folders: list[str]) -> Reading[list[str]]:
    parents = (os.path.realpath(folder).split("/")[:-1] for folder in folders)
    bridges = {part for parts in parents for part in parts if re.fullmatch(r"[\w:]+\.\d", part)}
    redirecting = []
    for bridge in sorted(bridges):
        with suppress(OSError), open(f"/sys/bus/pci/devices/{bridge}/config", "rb") as file:
            config = file.read()
            if len(config) <= 64:  # all that the kernel shows to anyone but root
                return Unavailable(unavailable="denied", detail="needs root")
            if _acs_control(config) & _ACS_REDIRECTS:
                redirecting.append(bridge)
    return redirecting


def _acs_control(config: bytes) -> int:
    offset = 0x100  # where the list of extended capabilities begins
    for _ in range(len(config) // 8):
        if not 0x100 <= offset <= len(config) - 8:
            break
        header, _, control = struct.unpack_from("<IHH", config, offset)
        if header & 0xFFFF == _ACS_CAPABILITY:
            return int(control)
        offset = header >> 20 & ~3
    return 0
