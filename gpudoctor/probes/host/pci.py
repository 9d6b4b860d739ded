"""The NVIDIA devices on the PCI bus."""

import os

from gpudoctor.probes.records import Host, PciGpu, Unavailable
from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling

_PCI_DEVICES = "/sys/bus/pci/devices"


def read(host: Host) -> None:
    calling("reading the PCI inventory")
    try:
        addresses = sorted(os.listdir(_PCI_DEVICES))
    except OSError:
        host.pci = Unavailable(unavailable="unsupported", detail="no PCI bus in sysfs")
        return
    gpus, nvswitch = [], False
    for address in addresses:
        folder = f"{_PCI_DEVICES}/{address}"
        if (read_text(f"{folder}/vendor") or "").strip() != "0x10de":
            continue
        kind = read_text(f"{folder}/class") or ""
        nvswitch |= kind.startswith("0x0680")
        # The other functions are audio, USB and SR-IOV virtual GPUs.
        if kind.startswith("0x03") and not os.path.lexists(f"{folder}/physfn"):
            slot_width = (read_text(f"{folder}/../max_link_width") or "").strip()
            gpus.append(
                PciGpu(
                    address=address,
                    driver=_bound_driver(folder),
                    slot_width=int(slot_width) if slot_width.isdecimal() else None,
                )
            )
    host.nvswitch, host.pci = nvswitch, gpus


def _bound_driver(folder: str) -> str | None:
    try:
        return os.path.basename(os.readlink(f"{folder}/driver"))
    except OSError:
        return None
