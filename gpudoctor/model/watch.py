"""What `watch` saw over time. `Watched` is part of the report's public JSON."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.gpu import CONTEXT_AT_MOST, Gpu
from gpudoctor.model.record import record
from gpudoctor.model.trace import Census, HeldLine, MemorySplit
from gpudoctor.text.units import MIB

Blame = Literal["none", "job", "machine", "neighbour", "unknown"]


@record
class GpuUse:
    index: int
    uuid: str | None
    name: str | None
    total_bytes: int | None = None
    peak_bytes: int | None = None
    mean_bytes: int | None = None
    peak_utilisation: int | None = None
    mean_utilisation: float | None = None
    unattributed_bytes: int = 0  # at the peak, beyond what the known processes held
    new_ecc_errors: int = 0


@record
class ProcessUse:
    """One process on one GPU."""

    pid: int
    name: str | None
    rank: int | None
    gpu: int
    uuid: str | None
    in_job: bool
    peak_bytes: int = 0
    mean_bytes: int = 0
    peak_utilisation: int | None = None
    mean_utilisation: float | None = None
    # From inside the job: at its peak, or at the error if it ran out of memory.
    memory: MemorySplit | None = None
    lines: list[HeldLine] = field(default_factory=list)
    ran_out: bool = False


@record
class TracedContext:
    pid: int
    rank: int | None
    gpu: int | None
    bytes: int | None  # the first steady figure, which includes what that line allocated
    file: str
    line: int
    code: str
    in_a_worker: bool = False  # of a DataLoader

    def __str__(self) -> str:
        who = f"PID {self.pid}" if self.rank is None else f"Rank {self.rank} (PID {self.pid})"
        # Past this, the figure is mostly tensors.
        size = f"{self.bytes // MIB} MiB " if self.bytes and self.bytes <= CONTEXT_AT_MOST else ""
        where = "" if self.gpu is None else f" on GPU {self.gpu}"
        code = f", {self.code}" if self.code else ""
        return f"{who} made a {size}context{where} at {self.file}:{self.line}{code}"


@record
class Watched:
    seconds: float
    samples: int
    exit_code: int | None = None  # None without a command
    gpus: list[GpuUse] = field(default_factory=list)
    processes: list[ProcessUse] = field(default_factory=list)
    contexts: list[TracedContext] = field(default_factory=list)
    limiting_gpu: int | None = None
    blame: Blame = "none"
    blame_reason: str = ""
    nan_loss: str = ""  # what can be said of the GPUs, if the job printed one


@record
class Growth:
    """One process's memory, rising steadily to the end of its samples."""

    pid: int
    name: str | None
    gpu: int
    rate: float  # bytes a second
    seconds: float
    free: int | None
    line: HeldLine | None = None


@record
class WatchEvidence:
    figures: Watched
    interrupted: bool = False  # the job was told to stop, so its exit code is no failure
    fullest: list[Gpu] = field(default_factory=list)  # as they were when the job held most
    unanswered: list[str] = field(default_factory=list)
    untraced: list[str] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    unread: str = ""  # why some of the job's output was not read
    unsplit: list[str] = field(default_factory=list)  # why the trace has no split, or no lines
    shortage: Census | None = None  # of the first process that ran out of memory
    nan_loss: bool = False  # the job printed one
