"""Kernel log lines to events."""

import re
from dataclasses import dataclass
from typing import Literal

from gpudoctor.model.host import LogLine
from gpudoctor.text.quote import Quote

Kind = Literal[
    "xid",
    "sxid",
    "off-bus",
    "init-failed",
    "uvm-fatal",
    "api-mismatch",
    "rejected",
    "loaded",
    "resumed",
]

_PCI = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_PATTERNS: dict[Kind, str] = {
    "sxid": rf"nvidia-nvswitch\d*: SXid \(PCI:{_PCI}[^)]*\): (?P<code>\d{{1,9}})",
    "xid": rf"NVRM: Xid \((?:PCI:)?(?:{_PCI})?(?:\.\d)?(?: GPU-I:(?P<gi>\d{{1,4}}))?[^)]*\): "
    r"(?P<code>\d{1,9})",
    "off-bus": rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_PCI}.*fallen off the bus",
    "init-failed": rf"NVRM: (?:GPU {_PCI}\S* )?(?:RmInitAdapter|rm_init_adapter) failed",
    "uvm-fatal": r"(?:NVRM: (?:\S+ ){0,2}uvm encountered|nvidia-uvm: .*Encountered a) global "
    r"fatal error",
    "api-mismatch": r"NVRM: API mismatch",
    "rejected": r"nvidia\w*: (?:disagrees about version|Unknown symbol|version magic)"
    r"|Lockdown: .*unsigned module|Loading of (?:unsigned )?module .*rejected"
    r"|NVRM: .*(?:not supported by|installed in this system is supported through|requires use of "
    r"the NVIDIA open|Legacy drivers)",
    "loaded": r"NVRM: loading NVIDIA",
    "resumed": r"PM: (?:suspend exit|hibernation: hibernation exit|hibernation exit)",
}


@dataclass(frozen=True)
class Event:
    kind: Kind
    age: float
    text: str
    pci: str | None = None
    code: int | None = None
    gpu_instance: int | None = None
    quote: Quote | None = None

    @property
    def nonfatal(self) -> bool:
        # The process name is the user's to choose, so it has no say.
        return bool(re.search(r"\bNon-?fatal\b", re.sub(r"name=.{0,15},", "", self.text)))


def pci_address(text: str) -> str:
    """One spelling for Xid, NVML and sysfs addresses. A GPU is always function 0."""
    domain, bus, device = (int(part, 16) for part in text.partition(".")[0].split(":"))
    return f"{domain:04x}:{bus:02x}:{device:02x}.0"


def parse_events(lines: list[LogLine]) -> list[Event]:
    return [event for line in lines if (event := parse_line(line))]


def parse_line(line: LogLine) -> Event | None:
    text = " ".join(line.text.split())
    for kind, pattern in _PATTERNS.items():
        # Anchored, because other lines quote process names, which could imitate an Xid.
        if match := re.match(pattern, text):
            found = match.groupdict()
            return Event(
                kind,
                line.age,
                text,
                pci=pci_address(found["pci"]) if found.get("pci") else None,
                code=int(found["code"]) if found.get("code") else None,
                gpu_instance=int(found["gi"]) if found.get("gi") else None,
                quote=line.quote,
            )
    return None
