"""The NVIDIA devices on the PCI bus."""

import os
import re
from functools import partial

from gpudoctor.probes.records import Host, PciGpu, Unavailable
from gpudoctor.system.sysfs import PCI_DEVICES, attribute, link_name, number, run_within
from gpudoctor.workers.server import calling

_LONGEST_READ = 0.5
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_OTHER_VENDORS = ("0x1002", "0x8086", "0x1da3")  # AMD, Intel and Habana


def read(host: Host) -> None:
    calling("reading the PCI inventory")
    try:
        addresses = sorted(os.listdir(PCI_DEVICES))
    except OSError:
        host.pci = Unavailable(unavailable="unsupported", detail="no PCI bus in sysfs")
        return
    folders, nvswitch = find_gpus(addresses)
    gpus = [
        PciGpu(address=os.path.basename(folder), driver=link_name(f"{folder}/driver"))
        for folder in folders
    ]
    run_within(_LONGEST_READ, {"slots": partial(_read_slots, gpus)})
    host.nvswitch, host.pci = nvswitch, gpus
    if not gpus:
        _find_other_gpus(host, addresses)


def find_gpus(addresses: list[str]) -> tuple[list[str], bool]:
    """The GPUs' folders, and whether there is an NVSwitch. These files ask no device."""
    folders, nvswitch = [], False
    for address in addresses:
        folder = f"{PCI_DEVICES}/{address}"
        if attribute(f"{folder}/vendor") != "0x10de":
            continue
        kind = attribute(f"{folder}/class")
        nvswitch |= kind.startswith("0x0680")
        # The other functions are audio, USB and SR-IOV virtual GPUs.
        if kind.startswith("0x03") and not os.path.lexists(f"{folder}/physfn"):
            folders.append(folder)
    return folders, nvswitch


def path_to(folder: str) -> list[str]:
    """The folders from the root port down to this device. Empty if it is not on the PCI bus."""
    folder, path = os.path.realpath(folder), []
    while _ADDRESS.fullmatch(os.path.basename(folder)):
        path.append(folder)
        folder = os.path.dirname(folder)
    return path[::-1]


def _find_other_gpus(host: Host, addresses: list[str]) -> None:
    for address in addresses:
        if attribute(f"{PCI_DEVICES}/{address}/vendor") in _OTHER_VENDORS:
            kind = attribute(f"{PCI_DEVICES}/{address}/class")
            is_built_in = address == "0000:00:02.0"  # where Intel's processors have theirs
            if kind.startswith(("0x0380", "0x1200")) and not is_built_in:
                host.other_gpus = "compute"
                return
            if kind.startswith("0x03"):
                host.other_gpus = "display"


def _read_slots(gpus: list[PciGpu]) -> None:
    for gpu in gpus:
        gpu.slot_width = number(f"{PCI_DEVICES}/{gpu.address}/../max_link_width")
        rates = map(_link_rate, path_to(f"{PCI_DEVICES}/{gpu.address}")[:-1])
        gpu.path_rate = min(filter(None, rates), default=None)


def _link_rate(bridge: str) -> float:
    """The most that it can carry, in bytes a second. Under 8 GT/s, a fifth is line coding."""
    speed = re.match(r"\d+(?:\.\d)?", attribute(f"{bridge}/max_link_speed"))
    transfers = float(speed[0]) * 1e9 if speed else 0.0
    coding = 0.8 if transfers < 8e9 else 128 / 130
    return transfers * coding / 8 * (number(f"{bridge}/max_link_width") or 0)
