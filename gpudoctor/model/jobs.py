"""The jobs on a machine's GPUs. `Job` is part of the report's public JSON."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.collectives import Standing
from gpudoctor.model.gpu import DATA_WORKER
from gpudoctor.model.record import record

JobState = Literal["running", "idle", "stopped", "orphaned", "hung", "waiting", "leased"]
Doing = Literal["", "loading", "compiling", "saving"]
# What a dead launcher has left. Those of torchrun are lost even while they train.
Orphans = Literal["", "ranks", "torchrun", "engine"]


@record
class Job:
    pids: list[int]
    name: str
    user: str
    gpus: list[int]
    bytes: int
    seconds: float  # its age
    state: JobState
    container: str | None = None
    slurm_job: str | None = None
    notebook: bool = False
    utilisation: int | None = None  # per cent of its GPUs
    place: int | None = None  # in the queue, from 1


@record
class Claimant:
    """A job that is on no GPU: it waits for some, or has a lease on them."""

    pid: int | None  # None in another PID namespace
    gpus: list[int]  # for a waiter, all that could serve it
    size: int  # the bytes that it wants on each
    wanted: int = 0  # these two are a waiter's
    place: int | None = None
    name: str = "?"
    user: str = "?"
    seconds: float = 0.0
    container: str | None = None
    slurm_job: str | None = None


@record
class Member:
    """One process of a job."""

    pid: int
    name: str
    started: int  # clock ticks after boot
    serves: int | None = None  # the member with a context that it is, or descends from
    inner_pid: int | None = None  # in its own PID namespace
    rank: int | None = None
    state: str = "S"  # the kernel's letter, or X once it has gone
    # Means over the look. None until there have been two samples.
    cores: float | None = None
    read_rate: float | None = None  # bytes a second, at most
    write_rate: float | None = None
    line: str = ""
    doing: Doing = ""
    share: float = 1.0  # of the samples in which it was there

    @property
    def loads_data(self) -> bool:
        return self.name == DATA_WORKER


@record
class GpuLoad:
    """The highest and lowest percentages during the look."""

    index: int
    shared: bool  # with another job
    least: int
    most: int
    memory: int
    mean: float | None = None


@record
class Pace:
    """The time from one backward pass to another, added up. All but the count are seconds."""

    seconds: float = 0.0
    busy: float = 0.0  # in which its GPUs ran a kernel
    backward: float = 0.0  # of CPU, in autograd's thread
    longest_gap: float = 0.0
    count: int = 0


@record
class LiveJob:
    members: list[Member]  # the oldest first
    name: str
    user: str
    seconds: float
    container: str | None = None
    slurm_job: str | None = None
    scheduled: bool = False  # a batch scheduler has it, and may suspend it
    notebook: bool = False
    orphans: Orphans = ""
    gpus: list[int] = field(default_factory=list)
    bytes: int = 0
    loads: list[GpuLoad] = field(default_factory=list)
    standings: list[Standing] = field(default_factory=list)  # the latest few
    no_ras: str = ""  # why there are none
    no_line: str = ""
    pace: Pace = field(default_factory=Pace)
    looked: float = 0.0  # these three are seconds
    still: float = 0.0  # since anything last moved
    longest_pause: float = 0.0  # that it has come out of

    @property
    def holders(self) -> list[Member]:
        return [one for one in self.members if one.serves == one.pid and one.state != "X"]

    @property
    def ranks(self) -> list[Member]:
        return [one for one in self.holders if not one.loads_data]

    @property
    def workers(self) -> list[Member]:
        return [one for one in self.members if one.loads_data and one.state != "X"]

    def forget_places(self) -> None:
        for member in self.members:
            member.line, member.doing = "", ""

    @property
    def pid(self) -> int:
        return self.members[0].pid if self.members else 0

    @property
    def label(self) -> str:
        return f"{self.name} (PID {self.pid}, user {self.user})"

    @property
    def has_ranks(self) -> bool:
        return len(self.ranks) > 1 or any(one.rank is not None for one in self.members)
