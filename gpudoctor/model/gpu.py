"""Evidence about one GPU and its MIG instances."""

import re
from dataclasses import dataclass, field
from typing import Literal

from gpudoctor.model.readings import Reading, error_code, got, reading
from gpudoctor.model.record import record
from gpudoctor.model.results import ActiveTest
from gpudoctor.text.quote import Quote
from gpudoctor.text.units import GIB

ClientKind = Literal["compute", "graphics", "mps"]
NVML_NO_PERMISSION, NVML_GPU_IS_LOST, NVML_UNKNOWN = 4, 15, 999
COMPUTE_PROHIBITED, COMPUTE_EXCLUSIVE = 2, 3
RECOVERY_NONE, RECOVERY_REBOOT = 0, 2
POWER_BRAKE, SLOWDOWNS = 0x80, 0x68  # among the clock reasons; the second are for heat or power
ROUTE_UNHEALTHY = 1 << 4  # in the fabric's health mask
DATA_WORKER = "pt_data_worker"  # the name of a DataLoader's worker, from torch 2.5
CONTEXT_AT_MOST = 1536 << 20  # with its kernels loaded, on any version
WORKER_PREFIX = "gpudoctor:"
RESTART_FABRIC = (
    "sudo systemctl stop nvidia-fabricmanager",
    "sudo nvidia-smi --gpu-reset",
    "sudo systemctl start nvidia-fabricmanager",
)


@record
class Memory:
    total: int
    used: int
    free: int
    reserved: int | None  # None on drivers that count their reservation as used

    @property
    def nearly_full(self) -> bool:
        return self.free < max(GIB, self.total // 10)

    @property
    def has_ample_room(self) -> bool:
        """Whether one more context fits easily beside whatever is there."""
        return self.free >= max(2 * GIB, self.total // 4)


@record
class Client:
    """A process that NVML lists on a device."""

    pid: int
    kind: ClientKind
    memory: int | None
    state: Literal["live", "exiting", "gone"]
    name: str | None = None
    user: str | None = None
    draws: bool = False  # it is in the list of graphics processes too
    # Its place in a job, which only a live machine shows.
    job: int | None = None  # the PID of the launcher, or of the first process
    rank: int | None = None
    ancestors: list[int] = field(default_factory=list)
    started: float | None = None  # seconds after boot
    neglected: bool = False  # it is stopped, or its launcher has died
    is_caller: bool = False  # gpudoctor runs in it, or was started by it

    @property
    def label(self) -> str:
        facts = ", ".join(filter(None, (self.name, self.user and f"user {self.user}")))
        return f"PID {self.pid}" + (f" ({facts})" if self.name else "")

    @property
    def is_gpudoctor(self) -> bool:
        return (self.name or "").startswith(WORKER_PREFIX)

    @property
    def is_mps_server(self) -> bool:
        return "nvidia-cuda-mps" in (self.name or "")


@record
class LeaseHolder:
    pid: int | None  # None in another PID namespace
    name: str | None = None
    user: str | None = None
    size: int = 0  # the bytes that its job has been promised there

    @property
    def label(self) -> str:
        who = f" ({self.name}, user {self.user})" if self.name else ""
        return f"PID {self.pid}{who}" if self.pid else "a job in another container"


@record
class Ecc:
    corrected: int
    uncorrected: int


@record
class RetiredPages:
    count: int
    pending: bool


@record
class RowRemaps:
    correctable: int
    uncorrectable: int
    pending: bool
    failed: bool
    # Banks that have one spare row left, and none. Read only once a row has been remapped.
    banks_low: int = 0
    banks_spent: int = 0


@record
class Temperature:
    current: int
    slowdown: int | None
    shutdown: int | None


@record
class Power:
    draw: float  # watts
    limit: float | None


@record
class ErrorCounts:
    """Totals, of which only the growth means anything. None where the GPU keeps none."""

    at: float  # seconds, by a clock that only goes forward
    corrected_errors: int | None
    pcie_replays: int | None
    nvlink_errors: int | None
    nvlink_recoveries: int | None


@record
class PcieLink:
    generation: int
    width: int
    max_generation: int
    max_width: int
    replays: int | None


@record
class NvLinks:
    up: list[int]
    down: list[int]
    crc_errors_per_second: float | None  # on the worst link; from Blackwell on, any errors
    recoveries: int = 0  # times that one link retrained in about a second
    most_elsewhere: int = 0  # links up on a GPU of this model that is out of scope


@record
class Fabric:
    state: int
    status: int
    health: int = 0  # nvml.h's mask

    @property
    def is_registering(self) -> bool:
        return self.state in (1, 2)

    @property
    def is_finished(self) -> bool:
        return self.state == 3

    @property
    def is_registered(self) -> bool:
        return self.is_finished and self.status == 0


@record
class MigMode:
    current: bool
    pending: bool


@dataclass(eq=False)
class Device:
    """What a job can run on: a whole GPU, or a MIG instance."""

    uuid: str | None = None
    name: str | None = None
    memory: Reading[Memory] = reading("memory use")
    clients: Reading[list[Client]] = reading("process list")
    leases: list[LeaseHolder] = field(default_factory=list)  # other jobs'
    watched: float = 0.0  # seconds for which suspect memory stayed
    test: ActiveTest = field(default_factory=ActiveTest)


@dataclass(eq=False)
class MigInstance(Device):
    slot: int = 0
    gpu_instance: int | None = None
    compute_instance: int | None = None
    shares_memory: bool = False  # with another compute instance of its GPU instance


@dataclass(eq=False)
class Gpu(Device):
    index: int = 0
    pci: str | None = None
    minor: int | None = None
    vbios: str | None = None
    serial: str | None = None
    part_number: str | None = None
    slot: int | None = None  # its place on the baseboard, which NVML calls the module id
    answered: Reading[bool] = reading("NVML readings")
    capability: Reading[list[int]] = reading("compute capability")
    display: Reading[bool] = reading("display")
    persistent: bool | None = None
    shares_system_memory: bool = False
    cores: int | None = None  # CUDA cores on the whole chip
    compute_mode: Reading[int] = reading("compute mode")
    utilisation: Reading[int] = reading("utilisation")
    rated_bandwidth: Reading[float] = reading("rated bandwidth", deep=True)
    ecc: Reading[Ecc] = reading("ECC")  # since the driver took the GPU
    lifetime_ecc: Ecc | None = None
    ecc_switched_off: bool = False  # on a card that comes with it on
    unrepairable_memory: bool = False
    sram_threshold_exceeded: Reading[bool] = reading("SRAM errors")
    retired_pages: Reading[RetiredPages] = reading("retired pages", instead="row_remaps")
    row_remaps: Reading[RowRemaps] = reading("row remaps", instead="retired_pages")
    repair_pending: Reading[bool] = reading("pending repairs")
    recovery_action: Reading[int] = reading("recovery action")
    clock_reasons: Reading[int] = reading("clock reasons")
    temperature: Reading[Temperature] = reading("temperature")
    power: Reading[Power] = reading("power")  # only under stress
    # Around the full and stress levels' tests.
    errors_before: ErrorCounts | None = None
    errors_after: ErrorCounts | None = None
    pcie: Reading[PcieLink] = reading("PCIe link")
    pcie_loaded: Reading[PcieLink] = reading("PCIe link under load")
    nvlinks: Reading[NvLinks] = reading("NVLink", optional=True)
    fabric: Reading[Fabric] = reading("fabric")
    # To later GPUs, by index: 0 over NVLink, and more for each further PCIe hop.
    distances: dict[str, int] = field(default_factory=dict)
    mig_mode: Reading[MigMode] = reading("MIG mode")
    mig_count: Reading[int] = reading("MIG instances")  # including those out of scope
    mig: list[MigInstance] = field(default_factory=list)
    # For a GPU in pasted text: whether `index` is nvidia-smi's, and the lines behind each reading.
    numbered: bool = True
    quotes: dict[str, list[Quote]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"GPU {self.index if self.numbered else self.pci or '(number unknown)'}"

    @property
    def use_is_pasted(self) -> bool:
        """Whether its memory and processes come from a paste, which may not show every process."""
        return any(name in ("memory", "clients") or name.startswith("pid ") for name in self.quotes)

    @property
    def multiprocessors(self) -> int | None:
        """The number on the whole chip. MPS may show a process fewer."""
        capability = got(self.capability)
        if not (self.cores and capability) or self.partitioned:
            return None
        has_small_ones = capability[0] == 7 or capability in ([6, 0], [8, 0])
        return self.cores // (64 if has_small_ones else 128)

    @property
    def is_on_a_board(self) -> bool:
        """An SXM module, and not a PCIe card."""
        return bool(re.search(r"SXM|HBM3|\bG?[HB][23]00$", self.name or ""))

    @property
    def lost(self) -> bool:
        return error_code(self.answered) in (NVML_GPU_IS_LOST, NVML_UNKNOWN)

    @property
    def partitioned(self) -> bool:
        mode = got(self.mig_mode)
        return mode is not None and mode.current

    @property
    def targets(self) -> "list[Target]":
        devices: list[Device] = [*self.mig] if self.partitioned else [self]
        return [Target(self, device) for device in devices]


@dataclass(frozen=True)
class Target:
    """A device together with the GPU that it is, or is part of."""

    gpu: Gpu
    device: Device

    @property
    def instance(self) -> MigInstance | None:
        return self.device if isinstance(self.device, MigInstance) else None

    @property
    def unseen_multiprocessors(self) -> int:
        """Those of the chip that CUDA kept from the test, as it does under a share of MPS."""
        compute, whole = got(self.device.test.compute), self.gpu.multiprocessors
        return max(0, whole - compute.multiprocessors) if compute and whole else 0

    @property
    def label(self) -> str:
        mig = f" MIG {self.instance.slot}" if self.instance else ""
        return f"{self.gpu.label}{mig}"
