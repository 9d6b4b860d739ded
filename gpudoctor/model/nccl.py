"""Evidence about GPUs working together: NCCL, gloo and peer-to-peer copies."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.readings import Reading, reading
from gpudoctor.model.record import record

MULTI_RANK = {"NCCL_MULTI_RANK_GPU_ENABLE": "1"}
MULTI_RANK_SINCE = 23000
OWN_HOSTS = {"NCCL_HOSTID": "one for each rank"}


@record
class NcclRank:
    number: int  # its place in the whole layout, also in an attempt with fewer ranks
    uuid: str
    # "waiting" means that it had not finished its step when the attempt was given up.
    outcome: Literal["ready", "failed", "wrong", "died", "stopped", "waiting"] = "waiting"
    step: str = "start"
    call: str = ""
    code: int | None = None
    message: str = ""


@record
class Attempt:
    ranks: list[NcclRank]
    settings: dict[str, str] = field(default_factory=dict)
    passed: bool = False
    seconds: float = 0.0
    start_seconds: float | None = None  # until every rank had joined
    bus_bandwidth: float | None = None

    @property
    def numbers(self) -> list[int]:
        return [rank.number for rank in self.ranks]

    def having(self, *outcomes: str) -> list[NcclRank]:
        return [rank for rank in self.ranks if rank.outcome in outcomes]

    @property
    def hung(self) -> bool:
        return not self.passed and not self.having("failed", "wrong", "died")

    @property
    def waited(self) -> float:
        """Seconds for which it hung, at its start or after it."""
        return self.seconds - (self.start_seconds or 0)

    @property
    def was_disturbed(self) -> bool:
        """A rank was killed or stopped from outside, so there is no cause to search for."""
        killed = any(rank.message in ("SIGKILL", "SIGTERM") for rank in self.having("died"))
        return killed or bool(self.having("stopped"))

    @property
    def messages(self) -> str:
        return " ".join(rank.message for rank in self.ranks)


@record
class Gloo:
    passed: bool
    on_gpu: bool
    error: str = ""


@record
class Nccl:
    layout: list[str] = field(default_factory=list)  # each rank's device
    unresolved: str | None = None  # a --ranks entry that names no visible device
    not_run: str | None = None
    unfinished: bool = False  # it was due, and the check ended first
    library: str | None = None
    version: int | None = None
    multi_rank_enabled: bool = False
    bad_interfaces: str | None = None  # an NCCL_SOCKET_IFNAME that matches none
    attempts: list[Attempt] = field(default_factory=list)
    out_of_time: bool = False  # the search for a cause was cut short
    gloo: Reading[Gloo] = reading("gloo")
    mps: Reading[bool] = reading("MPS")  # for the attempt that shares a GPU
    shm_free: int | None = None
    memlock: int | None = None  # None if unlimited
    iommu: list[str] = field(default_factory=list)  # modes, such as DMA-FQ or identity
    acs: Reading[list[str]] = reading("ACS")  # bridges above a GPU that redirect peer traffic

    @property
    def shares_devices(self) -> bool:
        return len(set(self.layout)) < len(self.layout)

    @property
    def spans_mig(self) -> bool:
        return len(self.layout) > 1 and any(uuid.startswith("MIG-") for uuid in self.layout)

    @property
    def can_share(self) -> bool:
        return (self.version or 0) >= MULTI_RANK_SINCE

    @property
    def version_text(self) -> str:
        version = self.version or 0
        major, rest = divmod(version, 10000 if version >= 10000 else 1000)  # changed in 2.9
        return f"NCCL {major}.{rest // 100}.{rest % 100}" if version else "NCCL"


@record
class PeerCopy:
    source: str
    destination: str
    outcome: Literal["passed", "no-access", "wrong", "failed", "hung", "untried"] = "untried"
    detail: str = ""

    @property
    def is_broken(self) -> bool:
        return self.outcome in ("wrong", "failed", "hung")
