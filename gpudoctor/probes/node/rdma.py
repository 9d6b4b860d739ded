"""InfiniBand, RoCE and EFA adapters, and what a job needs to use them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from gpudoctor.probes.node.counters import count
from gpudoctor.probes.records import Adapter, Rdma, RdmaPort, Verbs
from gpudoctor.system.procfs import read_text
from gpudoctor.system.sysfs import PCI_DEVICES, attribute, entries, link_name, number, read_bytes

_CLASS, _VERBS, _NODES = "/sys/class/infiniband", "/sys/class/infiniband_verbs", "/dev/infiniband"
_COUNTERS = (
    *("counters/link_downed", "counters/link_error_recovery", "counters/symbol_error"),
    *("counters/port_rcv_errors", "counters/local_link_integrity_errors"),
    *("counters/excessive_buffer_overrun_errors", "counters/port_xmit_discards"),
    *("hw_counters/local_ack_timeout_err", "hw_counters/rx_drops"),
)
_PEER_MEMORY = (  # where NCCL looks
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
)
_CAP_IPC_LOCK = 1 << 14


def adapter_folders() -> dict[str, tuple[str, str]]:
    """By name, each adapter's own folder and its device's."""
    found = {name: (f"{_CLASS}/{name}", f"{_CLASS}/{name}/device") for name in entries(_CLASS)}
    for address in entries(PCI_DEVICES):
        device = f"{PCI_DEVICES}/{address}"
        for name in entries(f"{device}/infiniband"):
            found[name] = f"{device}/infiniband/{name}", device
    parents = {link_name(device) or os.path.basename(device) for _, device in found.values()}
    # A virtual function is its guest's to judge, unless it is all that there is.
    return {
        name: pair for name, pair in found.items() if link_name(f"{pair[1]}/physfn") not in parents
    }


def describe(
    folders: dict[str, tuple[str, str]], paths: dict[str, list[str]], gpus: list[list[str]]
) -> Rdma:
    """All that asks no device. `paths` and `gpus` hold the PCIe path to each adapter and GPU."""
    switches = {path[0] for path in gpus if len(path) > 1}
    numa_nodes = {number(f"{path[-1]}/numa_node") for path in gpus}
    routed, adapters = _default_route(), []
    verbs, unlisted = _verbs(), _without_verbs()
    for name, (_, device) in folders.items():
        path, numa_node = paths[name], number(f"{device}/numa_node")
        adapters.append(
            Adapter(
                name=name,
                ports=[],
                pci=os.path.basename(path[-1]) if path else None,
                driver=link_name(f"{device}/driver"),
                virtual=os.path.lexists(f"{device}/physfn"),
                beside_gpu=path[0] in switches if switches and len(path) > 1 else None,
                far_from_gpus=bool(gpus)
                and None not in {numa_node, *numa_nodes}
                and numa_node not in numa_nodes,
                default_route=not routed.isdisjoint(entries(f"{device}/net")),
                verbs=verbs.get(name, unlisted),
            )
        )
    return Rdma(
        adapters=adapters,
        memlock=_memlock(),
        has_devices=bool(entries(_NODES)),
        gpu_direct=_has_gpu_direct(),
    )


def read_adapter(adapter: Adapter, folder: str, device: str) -> None:
    """The firmware answers these. What matters most comes first, in case it stops."""
    if _is_off_the_bus(device):
        adapter.off_the_bus = True
        return
    places = [name for name in entries(f"{folder}/ports") if name.isdecimal()]
    interfaces = {place: _interface(device, int(place)) for place in places}
    for place in places:
        port = _port(f"{folder}/ports/{place}", interfaces[place])
        adapter.ports = [*adapter.ports, port]
    adapter.model = attribute(f"{folder}/hca_type") or None
    if any(port.link_layer == "InfiniBand" for port in adapter.ports):
        with suppress(OSError):
            if b"SMDL=SW_MNG" in read_bytes(f"{device}/vpd"):
                adapter.manages_switches = True
                return
    for place in places:
        files = {os.path.basename(name): f"{folder}/ports/{place}/{name}" for name in _COUNTERS}
        if interfaces[place]:
            files["carrier_down_count"] = f"{interfaces[place]}/carrier_down_count"
        if not count(f"{adapter.name}:{place}", files):
            adapter.restricted = True
            return


def _is_off_the_bus(device: str) -> bool:
    """Its configuration then reads as all ones. A virtual function's vendor id always does."""
    with suppress(OSError):
        if read_bytes(f"{device}/config", 12)[8:] == b"\xff" * 4:
            return True
    return attribute(f"{device}/revision") == "0xff"


def _port(folder: str, interface: str | None) -> RdmaPort:
    rate = re.match(r"\d+(?:\.\d+)?", attribute(f"{folder}/rate"))
    carrier = number(f"{interface}/carrier") if interface else None
    return RdmaPort(
        number=int(os.path.basename(folder)),
        state=attribute(f"{folder}/state").rpartition(" ")[2],
        physical=attribute(f"{folder}/phys_state").partition(": ")[2],
        rate=float(rate[0]) if rate else None,
        link_layer=attribute(f"{folder}/link_layer"),
        carrier=None if carrier is None else bool(carrier),
        was_up=bool(interface and number(f"{interface}/carrier_up_count")),
    )


def _interface(device: str, port: int) -> str | None:
    folders = (f"{device}/net/{name}" for name in entries(f"{device}/net"))
    return next((one for one in folders if (number(f"{one}/dev_port") or 0) == port - 1), None)


def _default_route() -> set[str]:
    """Its interface, and those under it in a bond, a bridge or a VLAN."""
    routes = (line.split() for line in (read_text("/proc/net/route") or "").splitlines())
    # The kernel lists the one that it prefers first. RoCE rails may each have a lesser one.
    names = [row[0] for row in routes if row[1:2] == row[7:8] == ["00000000"]][:1]
    for name in names:  # which grows
        lower = (one[6:] for one in entries(f"/sys/class/net/{name}") if one.startswith("lower_"))
        names += [one for one in lower if one not in names]
    return set(names)


def _verbs() -> dict[str, Verbs]:
    nodes = entries(_NODES)
    return {
        attribute(f"{_VERBS}/{name}/ibdev"): "present" if name in nodes else "no-node"
        for name in entries(_VERBS)
    }


def _without_verbs() -> Verbs:
    if os.path.isdir(_VERBS):
        return "missing"
    return "no-module" if os.path.isdir("/sys/module/ib_core") else "unknown"


def _memlock() -> int | None:
    limit = re.search(r"^Max locked memory +(\d+)", read_text("/proc/self/limits") or "", re.M)
    rights = re.search(r"^CapEff:\s+(\w+)", read_text("/proc/self/status") or "", re.M)
    is_exempt = rights and int(rights[1], 16) & _CAP_IPC_LOCK
    return int(limit[1]) if limit and not is_exempt else None


def _has_gpu_direct() -> bool | None:
    """DMA-BUF takes the open module and Linux 5.12. Red Hat's older kernels have it too."""
    if any(map(os.path.exists, _PEER_MEMORY)):
        return True
    module = attribute("/proc/driver/nvidia/version")
    release = attribute("/proc/sys/kernel/osrelease")
    is_old = tuple(map(int, re.findall(r"\d+", release)[:2])) < (5, 12) and ".el" not in release
    return "Open Kernel Module" in module and not is_old if module and release else None
