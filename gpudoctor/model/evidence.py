"""Everything that one check saw. Diagnosis needs nothing else."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.distributed import DistributedEvidence
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.history import History
from gpudoctor.model.host import Host
from gpudoctor.model.jobs import Claimant, LiveJob
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.nccl import Nccl, PeerCopy
from gpudoctor.model.readings import Reading, got, reading
from gpudoctor.model.record import record
from gpudoctor.model.request import Request
from gpudoctor.model.results import CudaFailure
from gpudoctor.model.software import Media, Software
from gpudoctor.model.standing import EarlierTests
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.model.watch import WatchEvidence

_FIRST_GPU_TESTS = ("memory", "compute", "copy", "march", "host-copy")


@record
class CudaDevice:
    uuid: str  # its digits alone: CUDA does not say whether they name a GPU or a MIG instance
    name: str
    pci: str
    integrated: bool


@record
class Driver:
    gpu_count: Reading[int] = reading("GPU inventory")
    # These five cover every GPU, in scope or not.
    uuids: list[str | None] = field(default_factory=list)
    lost_gpus: int = 0
    ordinals_are_indices: bool = False  # certainly so, for a job that sees every GPU
    persistent: bool | None = None  # whether those that answered are in persistence mode
    wake_seconds: float | None = None  # until all had answered
    version: Reading[str] = reading("driver version")
    cuda_version: Reading[int] = reading("CUDA version")
    confidential: Literal["off", "not-ready", "ready"] = "off"  # confidential computing
    nvml_library: str | None = None
    cuda_library: str | None = None
    # What cuInit makes of the caller's own environment.
    cuda_devices: Reading[list[CudaDevice]] = reading("CUDA inventory")
    failure: CudaFailure | None = None

    @property
    def branch(self) -> int:
        """580 for driver 580.178.04, and 0 if the version is not known."""
        branch = (got(self.version) or "").partition(".")[0][:4]
        return int(branch) if branch.isdecimal() else 0


@record
class Stall:
    """A request that a worker did not answer."""

    call: str
    outcome: Literal["timed-out", "crashed", "killed", "failed"]
    seconds: float  # spent in that call
    detail: str = ""
    gpu: int | None = None
    pid: int = 0
    abandoned: bool = False  # the worker outlived SIGKILL
    in_driver: bool = False  # the call is the driver's, and not a step of our own

    def __str__(self) -> str:
        if self.outcome == "timed-out":
            return f"time ran out {self._place}"
        if self.outcome == "failed":
            return f"gpudoctor's worker failed: {self.detail}"
        return f"the worker ended with {self.detail} {self._place}"

    @property
    def _place(self) -> str:
        return f"{'while' if self.call.partition(' ')[0].endswith('ing') else 'in'} {self.call}"


@record
class AbandonedWorker:
    """A worker of an earlier check that was killed and has not gone."""

    pid: int
    name: str
    age: float
    waiting_in: str | None = None


@record
class Visibility:
    """What CUDA_VISIBLE_DEVICES leaves of the GPUs that NVML lists."""

    visible: list[str | None]  # UUIDs, in the order of the job's CUDA ordinals
    problem: str | None = None


@record
class Evidence:
    request: Request
    time: str
    hostname: str
    collected_by: str = ""
    seconds: float = 0.0
    began: float = 0.0  # by the kernel log's clock
    host: Host = field(default_factory=Host)
    driver: Driver = field(default_factory=Driver)
    visibility: Visibility | None = None
    gpus: list[Gpu] = field(default_factory=list)  # those in scope
    stalls: list[Stall] = field(default_factory=list)
    abandoned: list[AbandonedWorker] = field(default_factory=list)
    nccl: Nccl | None = None
    peers: list[PeerCopy] = field(default_factory=list)
    torch: TorchBuild | None = None
    software: Software | None = None
    media: Media | None = None
    interrupted: bool = False
    text: LogEvidence | None = None
    watch: WatchEvidence | None = None
    job: DistributedEvidence | None = None
    jobs: list[LiveJob] = field(default_factory=list)  # a check looks only at neglected ones
    claimants: list[Claimant] = field(default_factory=list)  # only under `jobs`
    history: Reading[History] = reading("history")
    earlier_tests: EarlierTests | None = None  # None on a node that keeps no record of them
    # The GPU tests that its version had, so that a later one does not count as missing.
    known_tests: list[str] = field(default_factory=lambda: list(_FIRST_GPU_TESTS))

    @property
    def only_text(self) -> bool:
        """Whether it all comes from logs and pastes, with no live check."""
        return self.text is not None and self.text.alone

    @property
    def numbered_gpus(self) -> list[Gpu]:
        """The GPUs that a report lists. A paste may give others only by their address."""
        return [gpu for gpu in self.gpus if gpu.numbered]

    @property
    def targets(self) -> list[Target]:
        return [target for gpu in self.gpus for target in gpu.targets]

    @property
    def job_uuids(self) -> list[str | None]:
        """The job's devices, in CUDA's order. Where CUDA listed them, only their digits."""
        listed: list[str | None] = [device.uuid for device in got(self.driver.cuda_devices) or []]
        return listed or (self.visibility.visible if self.visibility else self.driver.uuids)

    @property
    def pids_are_ours(self) -> bool:
        """Whether NVML's PIDs are this namespace's. Before R545 they are always the host's."""
        return self.host.initial_pid_namespace or self.driver.branch >= 545

    @property
    def whole_node(self) -> bool:
        """Whether every GPU in the machine is this check's to judge."""
        narrowed = self.request.gpus or self.host.visible_devices is not None
        return not narrowed and self.request.local_rank is None and not self.host.confined
