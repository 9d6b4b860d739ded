"""The host's memory controllers and NVMe drives, and whether it is a virtual machine."""

from __future__ import annotations

import re

from gpudoctor.probes.node.counters import count
from gpudoctor.probes.records import HostHardware, MemoryErrors
from gpudoctor.system.sysfs import attribute, entries, number

_EDAC, _NVME = "/sys/devices/system/edac/mc", "/sys/class/nvme"
_HYPERVISOR_FEATURE = ",009F"  # X86_FEATURE_HYPERVISOR
_DESKTOP_DRIVERS = ("IE31200", "Intel_client_SoC")  # ie31200_edac and igen6_edac
_VIRTUAL = ("QEMU", "KVM", "VMware", "Virtual", "HVM domU", "Compute Engine", "OpenStack")


def is_virtual() -> bool:
    """Arm has no flag for it, so there only the firmware's names tell."""
    names = " ".join(attribute(f"/sys/class/dmi/id/{f}") for f in ("sys_vendor", "product_name"))
    return (
        _HYPERVISOR_FEATURE in attribute("/sys/devices/system/cpu/modalias")
        or any(word in names for word in _VIRTUAL)
        or (names.startswith("Amazon EC2") and "metal" not in names)
        or bool(attribute("/sys/hypervisor/type"))
    )


def read_memory(hardware: HostHardware) -> None:
    for controller in (name for name in entries(_EDAC) if re.fullmatch(r"mc\d+", name)):
        folder = f"{_EDAC}/{controller}"
        if (total := number(f"{folder}/ue_count")) is not None:
            total = max(total, number(f"{folder}/ue_noinfo_count") or 0)
            found = _modules_at_fault(folder) if total else []
            if total and not found:
                found = [MemoryErrors(place=f"memory controller {controller}", uncorrected=total)]
            if attribute(f"{folder}/mc_name").startswith(_DESKTOP_DRIVERS):
                count(controller, {"ue_count": f"{folder}/ue_count"})
                for module in found:
                    module.desktop_controller = controller
            hardware.memory = [*(hardware.memory or []), *found]


def _modules_at_fault(controller: str) -> list[MemoryErrors]:
    """Modules with errors. The older csrow files repeat them, with both channels as one."""
    for kinds, total, labels in (
        (("dimm", "rank"), "dimm_ue_count", ["dimm_label"]),
        (("csrow",), "ue_count", ["ch0_dimm_label", "ch1_dimm_label"]),
    ):
        found = []
        for name in entries(controller):
            if name.startswith(kinds) and (errors := number(f"{controller}/{name}/{total}")):
                names = filter(None, (attribute(f"{controller}/{name}/{one}") for one in labels))
                found.append(MemoryErrors(place=" or ".join(names) or name, uncorrected=errors))
        if found:
            return found
    return []


def read_drives(hardware: HostHardware) -> None:
    for name in entries(_NVME):
        is_local = attribute(f"{_NVME}/{name}/transport") in ("pcie", "")
        if is_local and (state := attribute(f"{_NVME}/{name}/state")):
            hardware.drives = {**hardware.drives, name: state}
