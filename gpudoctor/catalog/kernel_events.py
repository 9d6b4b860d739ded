"""Kernel log lines to events: the driver's, and those of the node's other parts."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from gpudoctor.model.host import LogLine
from gpudoctor.text.quote import Quote

NodeKind = Literal[
    "adapter-started",
    "link-up",
    "link-down",
    "adapter-failed",
    "cable-error",
    "module-hot",
    "slot-power",
    "aer-corrected",
    "aer-nonfatal",
    "aer-fatal",
    "memory-error",
    "machine-check",
    "old-machine-check",
    "drive-dead",
]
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
    NodeKind,
]
LINK_CHANGES: tuple[NodeKind, ...] = ("adapter-started", "link-up", "link-down")

_PCI = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_PART = r"(?P<part>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_MLX = rf"mlx5_core {_PART}"
_SAYS = rf"{_MLX}: .{{0,90}}?"  # the function and its line come between
_AER = rf"(?:pcieport|mlx5_core) {_PART}: (?:AER: )?PCIe Bus Error: severity="
_BANK = r"mce: \[Hardware Error\]: (?P<part>CPU \d+): Machine Check"


class Pattern(NamedTuple):
    kind: Kind
    regex: str
    example: str  # which is its test


PATTERNS = (
    Pattern(
        "sxid",
        rf"nvidia-nvswitch\d*: SXid \(PCI:{_PCI}[^)]*\): (?P<code>\d{{1,9}})",
        "nvidia-nvswitch2: SXid (PCI:0000:c5:00.0): 20034, Fatal, Link 30",
    ),
    Pattern(
        "xid",
        rf"NVRM: Xid \((?:PCI:)?(?:{_PCI})?(?:\.\d)?(?: GPU-I:(?P<gi>\d{{1,4}}))?[^)]*\): "
        r"(?P<code>\d{1,9})",
        "NVRM: Xid (PCI:0000:1a:00 GPU-I:05): 94, pid=81, Contained",
    ),
    Pattern(
        "off-bus",
        rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_PCI}.*fallen off the bus",
        "NVRM: GPU 0000:1a:00.0: GPU has fallen off the bus.",
    ),
    Pattern(
        "init-failed",
        rf"NVRM: (?:GPU {_PCI}\S* )?(?:RmInitAdapter|rm_init_adapter) failed",
        "NVRM: GPU 0000:1a:00.0: RmInitAdapter failed! (0x22:0x56:762)",
    ),
    Pattern(
        "uvm-fatal",
        r"NVRM: (?:\S+ ){0,2}uvm encountered global fatal error",
        "NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60",
    ),
    Pattern(
        "uvm-fatal",
        r"nvidia-uvm: .*Encountered a global fatal error",
        "nvidia-uvm: uvm_global.c:350 Encountered a global fatal error: timeout",
    ),
    Pattern(
        "api-mismatch", r"NVRM: API mismatch", "NVRM: API mismatch: the client has the version"
    ),
    Pattern(
        "rejected",
        r"nvidia\w*: (?:disagrees about version|Unknown symbol|version magic)",
        "nvidia: disagrees about version of symbol module_layout",
    ),
    Pattern(
        "rejected",
        r"Lockdown: .*unsigned module",
        "Lockdown: modprobe: unsigned module loading is restricted",
    ),
    Pattern(
        "rejected",
        r"Loading of (?:unsigned )?module .*rejected",
        "Loading of module with unavailable key is rejected",
    ),
    Pattern(
        "rejected",
        r"NVRM: .*(?:not supported by|installed in this system is supported through|requires use "
        r"of the NVIDIA open|Legacy drivers)",
        "NVRM: The NVIDIA GPU 0000:1a:00.0 installed in this system is not supported by the",
    ),
    Pattern("loaded", r"NVRM: loading NVIDIA", "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"),
    Pattern("resumed", r"PM: (?:suspend|(?:hibernation: )?hibernation) exit", "PM: suspend exit"),
    Pattern(
        "adapter-started",
        rf"{_MLX}: firmware version",
        "mlx5_core 0000:3c:00.0: firmware version: 28.39.1002",
    ),
    Pattern("link-up", rf"{_MLX} [\w.-]+: Link up", "mlx5_core 0000:3c:00.0 enp60s0np0: Link up"),
    Pattern(
        "link-down", rf"{_MLX} [\w.-]+: Link down", "mlx5_core 0000:3c:00.0 enp60s0np0: Link down"
    ),
    Pattern(
        "adapter-failed",
        rf"{_SAYS}(?:device's health compromised|Fatal error \d+ detected"
        r"|timeout\. Will cause a leak of a command resource)",
        "mlx5_core 0000:3c:00.0: poll_health:825:(pid 0): device's health compromised - reached",
    ),
    Pattern(
        "cable-error",
        rf"{_SAYS}Port module event\[error\]",
        "mlx5_core 0000:3c:00.0: Port module event[error]: module 0, Cable error, Bus stuck",
    ),
    Pattern(
        "module-hot",
        rf"{_SAYS}High temperature on sensors",
        "mlx5_core 0000:3c:00.0: temp_warn:170:(pid 0): High temperature on sensors with bit set 0",
    ),
    Pattern(
        "slot-power",
        rf"{_SAYS}Detected insufficient power on the PCIe slot",
        "mlx5_core 0000:3c:00.0: mlx5_pcie_event:301:(pid 9): Detected insufficient power on the "
        "PCIe slot (27W).",
    ),
    Pattern(
        "aer-corrected",
        rf"{_AER}Correct",
        "pcieport 0000:16:02.0: PCIe Bus Error: severity=Correctable, type=Physical Layer",
    ),
    Pattern(
        "aer-nonfatal",
        rf"{_AER}Uncorrect\w+ \(Non-Fatal",
        "pcieport 0000:16:02.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction",
    ),
    Pattern(
        "aer-fatal",
        rf"{_AER}Uncorrect\w+ \(Fatal",
        "pcieport 0000:16:02.0: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Data",
    ),
    Pattern(
        "memory-error",
        r"EDAC MC\d+: \d+ UE .{0,80}?on (?P<part>[^(]{1,80}?) \(",
        "EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0 (channel:0 slot:0",
    ),
    Pattern(
        "memory-error",
        r"mce: Uncorrected hardware memory error",
        "mce: Uncorrected hardware memory error in user-access at 3f2a1c000",
    ),
    Pattern(
        "machine-check",
        rf"{_BANK} Exception: ",
        "mce: [Hardware Error]: CPU 7: Machine Check Exception: 5 Bank 1: bd80000000100134",
    ),
    Pattern(
        "machine-check",
        r"(?:\{\d+\})?\[Hardware Error\]: event severity: fatal",
        "{2}[Hardware Error]: event severity: fatal",
    ),
    Pattern(
        "old-machine-check",  # found in a bank: valid, uncorrected and enabled
        rf"{_BANK}: \w+ Bank \d+: [bf][0-9a-f]{{15}}",
        "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 4: b200000000070005",
    ),
    Pattern(
        "drive-dead",
        r"nvme (?P<part>nvme\d+): (?:Disabling device after reset|Removing after probe) failure",
        "nvme nvme2: Disabling device after reset failure: -19",
    ),
)
# A check keeps the lines that begin with one of the first and hold one of the second.
NODE_PREFIXES = ("mlx5_core ", "pcieport ", "EDAC MC", "mce: ", "{", "[Hardware Error]", "nvme ")
NODE_PHRASES = (
    *(": firmware version", ": Link up", ": Link down", "health compromised", "): Fatal error"),
    *("leak of a command resource", "module event[error]", "High temperature on sensors"),
    *("insufficient power on", "PCIe Bus Error", " UE ", "hardware memory error"),
    *(": Machine Check", "event severity: fatal", "after reset failure", "after probe failure"),
)


@dataclass(frozen=True)
class Event:
    kind: Kind
    age: float | None  # None in a pasted log
    text: str
    pci: str | None = None
    code: int | None = None
    gpu_instance: int | None = None
    quote: Quote | None = None
    part: str = ""  # of the node: a PCI address, a DIMM, a CPU or a drive

    @property
    def is_the_nodes(self) -> bool:
        return self.text.startswith(NODE_PREFIXES)

    @property
    def likeness(self) -> tuple[object, ...]:
        """The same for events that mean the same. A link's changes only mean something together."""
        kind = "link" if self.kind in LINK_CHANGES else self.kind
        return kind, self.pci, self.part, self.code, self.gpu_instance, self.nonfatal

    @property
    def nonfatal(self) -> bool:
        # The process name is the user's to choose, so it has no say.
        return bool(re.search(r"\bNon-?fatal\b", re.sub(r"name=.{0,15},", "", self.text)))


def pci_address(text: str) -> str:
    """One spelling for Xid, NVML and sysfs addresses. A GPU is always function 0."""
    domain, bus, device = (int(part, 16) for part in text.partition(".")[0].split(":"))
    return f"{domain:04x}:{bus:02x}:{device:02x}.0"


def parse_events(lines: list[LogLine]) -> list[Event]:
    """Only the driver's lines are parsed here, and not those of the node's other parts."""
    own = (line for line in lines if not line.text.startswith(NODE_PREFIXES))
    return list(filter(None, map(parse_line, own)))


@cache
def _compiled(of_the_node: bool) -> list[tuple[Kind, re.Pattern[str]]]:
    """Most logs have lines of only one of the two, and a check should not compile the other."""
    wanted = (one for one in PATTERNS if one.example.startswith(NODE_PREFIXES) == of_the_node)
    return [(pattern.kind, re.compile(pattern.regex)) for pattern in wanted]


def parse_line(line: LogLine) -> Event | None:
    text = " ".join(line.text.split())
    for kind, pattern in _compiled(text.startswith(NODE_PREFIXES)):
        # Anchored, because other lines quote process names, which could imitate an Xid.
        if match := pattern.match(text):
            found = match.groupdict()
            return Event(
                kind,
                None if line.quote else line.age,
                text,
                pci=pci_address(found["pci"]) if found.get("pci") else None,
                code=int(found["code"]) if found.get("code") else None,
                gpu_instance=int(found["gi"]) if found.get("gi") else None,
                quote=line.quote,
                part=found.get("part", ""),
            )
    return None


def address_in(text: str) -> str | None:
    match = re.search(_PCI, text)
    return match and pci_address(match["pci"])


def link_drops(changes: list[Event]) -> list[Event]:
    """The times that one adapter's link went down after being up. Each boot logs it down first."""
    drops, is_training = [], False
    for event in changes:
        if event.kind == "link-down" and not is_training:
            drops.append(event)
        is_training = event.kind == "adapter-started" or (is_training and event.kind != "link-up")
    return drops


def refusal_of_a_supported_gpu(events: list[Event]) -> Event | None:
    """Every branch from R560 on supports Turing, Ampere, Hopper and Ada, whose ids lie together."""
    for event in reversed(events):
        words = re.sub(r"NVRM:|\s", "", event.text)
        if match := re.search(r"10de:([0-9a-f]{4})\).*?supportedbytheNVIDIA(\d{3})\.", words):
            is_supported = 0x1E00 <= int(match[1], 16) < 0x2900 and int(match[2]) >= 560
            return event if is_supported else None
    return None
