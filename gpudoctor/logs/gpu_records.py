"""What nvidia-smi's several formats say of each GPU, gathered under one set of names."""

import re
from dataclasses import dataclass, field

from gpudoctor.catalog.kernel_events import pci_address
from gpudoctor.model.gpu import Client, MigInstance
from gpudoctor.model.readings import Unavailable
from gpudoctor.text.quote import Quote
from gpudoctor.text.units import MIB

PCI = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
MOST_GPUS = _MOST_CLIENTS = 256
_SMALL = 1024 * MIB
_NAMES_OF_THE_DEAD = ("-", "Unknown Error")
# The surest first. People blank UUIDs out alike, and numbers shift when a GPU is lost.
_IDENTITY = ("pci", "uuid", "index", "row")
_USE = ("used", "free", "utilisation")
_NEARLY_EMPTY = 64  # MiB
# Once seen, these stay: a later look that is clean does not explain the earlier one.
_FAULTS = (
    *("uncorrected", "sram_threshold", "repair", "pages_pending", "rows_pending", "rows_failed"),
    *("hw_slowdown", "hw_thermal", "sw_thermal", "power_brake"),
    *("route_unhealthy", "route_recovery", "access_recovery"),
    *("banks_low", "banks_spent", "unrepairable"),
)


@dataclass
class GpuRecord:
    values: dict[str, str] = field(default_factory=dict)
    quotes: dict[str, Quote] = field(default_factory=dict)
    clients: list[Client] | None = None
    all_listed: bool = False  # the process list is the host's own, and so complete
    mig: dict[int, MigInstance] | None = None
    links: dict[int, bool] = field(default_factory=dict)  # whether each NVLink is up

    def set(self, name: str, value: str | None, quote: Quote) -> None:
        value = " ".join((value or "").split()).strip("[]")
        if name == "pci":
            value = pci_address(value) if re.fullmatch(PCI, value) else ""
        elif name == "uuid":
            value = value if re.fullmatch(r"GPU-[0-9a-f-]{36}", value) else ""
        if value and value != "N/A" and not (name in _FAULTS and self.is_on(name)):
            self.values[name], self.quotes[name] = value, quote

    def number(self, name: str) -> int | None:
        return whole_number(self.values.get(name, ""))

    def is_on(self, name: str) -> bool:
        word = self.values.get(name, "").lower()
        return word in ("yes", "active", "enabled", "on", "true") or bool(self.number(name))

    @property
    def is_in_use(self) -> bool:
        return (self.number("used") or 0) > _NEARLY_EMPTY

    def add_client(self, client: Client, quote: Quote) -> None:
        self.clients = clients = self.clients or []
        if len(clients) < _MOST_CLIENTS and all(one.pid != client.pid for one in clients):
            clients.append(client)
            self.quotes[f"pid {client.pid}"] = quote


class GpuRecords:
    def __init__(self) -> None:
        self.gpus: list[GpuRecord] = []
        self.driver: dict[str, str] = {}
        self.finds = 0
        self.left_out: Quote | None = None  # the first GPU past the limit

    def merge(self, new: GpuRecord) -> None:
        """A record that names a GPU in two ways also joins two that each knew only one."""
        if not new.values:
            return
        self.finds += 1
        same = [record for record in self.gpus if _are_one(record, new)]
        if not same:
            if len(self.gpus) < MOST_GPUS:
                self.gpus.append(new)
            elif self.left_out is None:
                self.left_out = next(iter(new.quotes.values()))
            return
        # A record with fewer identifiers may match several GPUs.
        old, *others = sorted(same, key=lambda record: _likeness(record, new))
        for other in others:
            if not _differ(old, other):
                _update(old, other)
                self.gpus = [record for record in self.gpus if record is not other]
        _update(old, new)


def _complete(instances: dict[int, MigInstance], earlier: dict[int, MigInstance]) -> None:
    for slot, instance in earlier.items():
        known = instances.setdefault(slot, instance) if instance.uuid else instances.get(slot)
        if known:
            known.uuid, known.name = known.uuid or instance.uuid, known.name or instance.name
            if isinstance(known.memory, Unavailable):
                known.memory, known.clients = instance.memory, instance.clients


def _update(old: GpuRecord, new: GpuRecord) -> None:
    """Of several looks at one GPU, the last in which it was in use counts."""
    emptied = old.is_in_use and "used" in new.values and not new.is_in_use
    for name, value in new.values.items():
        if not (emptied and name in _USE):
            old.set(name, value, new.quotes[name])
    if not emptied and new.clients is not None:
        old.clients, old.all_listed = new.clients, new.all_listed
        old.quotes = {k: quote for k, quote in old.quotes.items() if not k.startswith("pid ")}
    elif not emptied and "used" in new.values:
        old.all_listed = False  # the memory is newer than the process list
    if not emptied:
        old.quotes |= {name: new.quotes[name] for name in new.quotes.keys() - new.values.keys()}
    if new.mig is not None:
        _complete(new.mig, old.mig or {})
        old.mig = new.mig
    old.links = new.links or old.links


def _shared_names(one: GpuRecord, other: GpuRecord) -> list[str]:
    return [name for name in _IDENTITY if name in one.values and name in other.values]


def _likeness(one: GpuRecord, other: GpuRecord) -> list[int]:
    return [_IDENTITY.index(name) for name in _shared_names(one, other)[:1]]


def _differ(one: GpuRecord, other: GpuRecord) -> bool:
    return any(one.values[name] != other.values[name] for name in _shared_names(one, other))


def _are_one(one: GpuRecord, other: GpuRecord) -> bool:
    if shared := _shared_names(one, other):
        # Two machines' GPUs can have one address.
        deciding = shared[:2] if shared[:2] == ["pci", "uuid"] else shared[:1]
        return all(one.values[name] == other.values[name] for name in deciding)
    return not any(name in record.values for name in _IDENTITY for record in (one, other))


def whole_number(text: str) -> int | None:
    """At the start of a value. A spreadsheet may have grouped its digits."""
    match = re.match(r"\d{1,3}(?:[,.' ]\d{3}){1,3}(?!\d)|\d{1,12}", text, re.A)
    return int(re.sub(r"\D", "", match[0])) if match else None


def make_client(pid: int, kind: str, program: str, mebibytes: int | None) -> Client:
    program = " ".join(program.split())
    memory = None if mebibytes is None else mebibytes * MIB
    # Browsers and desktops open a compute context too.
    draws = kind == "G" or ("G" in kind and (memory or 0) < _SMALL and "python" not in program)
    if program in _NAMES_OF_THE_DEAD and not draws:
        return Client(pid, "compute", memory, "gone")
    name = program.rpartition("/")[2][:40]
    if draws:
        return Client(pid, "graphics", memory, "live", name)
    return Client(pid, "mps" if "M" in kind else "compute", memory, "live", name)
