"""The PCIe tree above the GPUs and adapters."""

from __future__ import annotations

import os

from gpudoctor.probes.host.pci import find_gpus
from gpudoctor.probes.node.counters import count
from gpudoctor.probes.records import PcieDevice
from gpudoctor.system.sysfs import PCI_DEVICES, entries, number

_AER = ("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal")


def gpu_folders() -> list[str]:
    folders, _ = find_gpus(entries(PCI_DEVICES))
    return folders


def unread_device(folder: str) -> PcieDevice:
    return PcieDevice(address=os.path.basename(folder), width=None, max_width=None)


def read_devices(devices: dict[str, PcieDevice]) -> None:
    for folder, device in devices.items():
        count(device.address, {name: f"{folder}/{name}" for name in _AER})
        device.max_width = number(f"{folder}/max_link_width")
        device.width = number(f"{folder}/current_link_width")
