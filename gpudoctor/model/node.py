"""Evidence about the network adapters, the PCIe paths and the host's own hardware."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.record import record
from gpudoctor.text.quote import Quote

# "no-node" has an entry in sysfs but none in /dev/infiniband. "no-module" is without ib_uverbs.
Verbs = Literal["present", "no-node", "missing", "no-module", "unknown"]


@record
class Counts:
    """One part's error counters. They are totals, of which only the growth means anything."""

    at: float  # seconds after boot
    totals: dict[str, int]


@record
class RdmaPort:
    number: int
    state: str  # DOWN, INIT, ARMED or ACTIVE
    physical: str = ""  # such as LinkUp, Polling or Disabled
    rate: float | None = None  # Gb/s
    link_layer: str = ""
    carrier: bool | None = None  # its network interface's, if that is switched on
    was_up: bool = False  # that interface has had a carrier since the boot
    quote: Quote | None = None


@record
class Adapter:
    name: str
    ports: list[RdmaPort]
    pci: str | None = None
    driver: str | None = None
    model: str | None = None
    virtual: bool = False  # an SR-IOV function, whose parent is not in sight
    beside_gpu: bool | None = None  # behind a GPU's PCIe switch; None where none is in sight
    far_from_gpus: bool = False  # on a NUMA node that has none
    default_route: bool = False
    manages_switches: bool = False  # the NVSwitches, by its VPD
    restricted: bool = False  # its firmware refuses to give counters
    off_the_bus: bool = False
    verbs: Verbs = "unknown"


@record
class Rdma:
    adapters: list[Adapter]
    memlock: int | None = None  # bytes; None if no limit applies
    has_devices: bool = True  # /dev/infiniband is there
    gpu_direct: bool | None = None  # through a peer memory module or DMA-BUF


@record
class PcieDevice:
    address: str
    width: int | None = None
    max_width: int | None = None


@record
class PciePath:
    """From a root port down to a GPU or an adapter."""

    devices: list[PcieDevice]
    adapter: str | None = None


@record
class MemoryErrors:
    place: str  # a DIMM's label, or else its controller
    uncorrected: int
    desktop_controller: str | None = None  # as in mc0, if its driver may count what was no error


@record
class HostHardware:
    memory: list[MemoryErrors] | None = None  # None without an EDAC driver
    drives: dict[str, str] = field(default_factory=dict)  # each NVMe controller's state
