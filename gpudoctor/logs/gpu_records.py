"""What nvidia-smi's several formats say of each GPU, gathered under one set of names."""

import re
from dataclasses import dataclass, field

from gpudoctor.catalog.kernel_events import pci_address
from gpudoctor.model.gpu import Client, MigInstance
from gpudoctor.text.quote import Quote

PCI = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_MOST_GPUS = 256
_IDENTITY = ("uuid", "pci", "index", "row")
_USE = ("used", "free", "utilisation")
_NEARLY_EMPTY = 64  # MiB
# Once seen, these stay: a later look that is clean does not explain the earlier one.
_FAULTS = (
    *("uncorrected", "sram_threshold", "repair", "pages_pending", "rows_pending", "rows_failed"),
    *("hw_slowdown", "hw_thermal", "sw_thermal", "power_brake"),
)


@dataclass
class GpuRecord:
    values: dict[str, str] = field(default_factory=dict)
    quotes: dict[str, Quote] = field(default_factory=dict)
    clients: list[Client] | None = None
    all_listed: bool = False  # the process list is the host's own, and so complete
    mig: dict[int, MigInstance] | None = None

    def set(self, name: str, value: str | None, quote: Quote) -> None:
        value = " ".join((value or "").split()).strip("[]")
        if name == "pci":
            value = pci_address(value) if re.fullmatch(PCI, value) else ""
        elif name == "uuid":
            value = value if re.fullmatch(r"GPU-[0-9a-f-]{36}", value) else ""
        if value and value != "N/A" and not (name in _FAULTS and self.is_on(name)):
            self.values[name], self.quotes[name] = value, quote

    def number(self, name: str) -> int | None:
        match = re.match(r"\d{1,12}", self.values.get(name, ""), re.A)
        return int(match[0]) if match else None

    def is_on(self, name: str) -> bool:
        word = self.values.get(name, "").lower()
        return word in ("yes", "active", "enabled", "on") or bool(self.number(name))

    @property
    def is_in_use(self) -> bool:
        return (self.number("used") or 0) > _NEARLY_EMPTY


class GpuRecords:
    def __init__(self) -> None:
        self.gpus: list[GpuRecord] = []
        self.driver: dict[str, str] = {}
        self.finds = 0

    def merge(self, new: GpuRecord) -> None:
        """Of several looks at one GPU, the last in which it was in use counts."""
        if not new.values:
            return
        self.finds += 1
        old = next((record for record in self.gpus if _are_one(record, new)), None)
        if old is None:
            self.gpus += [new] if len(self.gpus) < _MOST_GPUS else []
            return
        emptied = old.is_in_use and "used" in new.values and not new.is_in_use
        for name, value in new.values.items():
            if not (emptied and name in _USE):
                old.set(name, value, new.quotes[name])
        if not emptied and new.clients is not None:
            old.clients, old.all_listed = new.clients, new.all_listed
            old.quotes |= {name: new.quotes[name] for name in new.quotes.keys() - new.values.keys()}
        elif not emptied and "used" in new.values:
            old.all_listed = False  # the memory is newer than the process list
        if new.mig is not None:
            old.mig = new.mig | {n: one for n, one in (old.mig or {}).items() if one.uuid}


def _are_one(one: GpuRecord, other: GpuRecord) -> bool:
    shared = [name for name in _IDENTITY if name in one.values and name in other.values]
    if shared:
        return one.values[shared[0]] == other.values[shared[0]]
    return not any(name in record.values for name in _IDENTITY for record in (one, other))
