"""One look at all the node's parts. Each is read apart, so one that hangs costs only itself."""

from __future__ import annotations

import os
from functools import partial

from gpudoctor.probes.host.pci import path_to
from gpudoctor.probes.node import counters, hardware, pcie, rdma
from gpudoctor.probes.records import Host, HostHardware, PcieDevice, PciePath, Unavailable
from gpudoctor.system.sysfs import attribute, run_within
from gpudoctor.workers.server import calling

TYPE_CHECKING = False  # importing `typing` would delay the worker
if TYPE_CHECKING:
    from collections.abc import Callable

    Steps = dict[tuple[str, str], Callable[[], object]]  # by node check and part


def read(host: Host, seconds: float) -> None:
    calling("reading the node's parts")
    host.boot, host.uptime = attribute("/proc/sys/kernel/random/boot_id"), counters.uptime()
    host.virtual = virtual = hardware.is_virtual()
    folders, gpus = rdma.adapter_folders(), list(map(path_to, pcie.gpu_folders()))
    places = {name: path_to(device) for name, (_, device) in folders.items()}
    parts, gpus = HostHardware(memory=None, drives={}), list(filter(None, gpus))
    steps: Steps = {
        ("host", "the memory controllers"): partial(hardware.read_memory, parts),
        ("host", "the NVMe drives"): partial(hardware.read_drives, parts),
    }
    network = rdma.describe(folders, places, gpus) if folders else None
    if network:
        for one in network.adapters:
            steps["rdma", one.name] = partial(rdma.read_adapter, one, *folders[one.name])
    # A hypervisor makes up the bridges and their widths.
    leaves = [] if virtual else [*((None, path) for path in gpus), *places.items()]
    paths = _plan_paths([(name, path) for name, path in leaves if path], steps)

    unanswered: dict[str, list[str]] = {}
    for check, part in run_within(seconds, steps):
        unanswered.setdefault(check, []).append(part)
    absent = Unavailable(unavailable="unsupported")
    has_widths = any(device.max_width for path in paths for device in path.devices)
    host.unanswered, host.counts = unanswered, counters.totals()
    host.rdma = network or absent
    host.pcie_paths = paths if has_widths or any(len(p.devices) > 1 for p in paths) else absent
    host.hardware = parts if parts.memory is not None or parts.drives else absent


def _plan_paths(leaves: list[tuple[str | None, list[str]]], steps: Steps) -> list[PciePath]:
    """Paths share their switches, and each of those is read once."""
    devices: dict[str, PcieDevice] = {}
    paths = []
    for name, folders in leaves:
        new = {folder: pcie.unread_device(folder) for folder in folders if folder not in devices}
        devices |= new
        steps["pcie-path", name or os.path.basename(folders[-1])] = partial(pcie.read_devices, new)
        paths.append(PciePath(devices=[devices[folder] for folder in folders], adapter=name))
    return paths
