"""What was asked for. It is saved with the evidence, so a report is judged alike anywhere."""

from collections.abc import Callable
from dataclasses import field
from typing import Literal

from gpudoctor.model.record import record

Level = Literal["passive", "quick", "full", "stress"]
Progress = Callable[[float, int | None], None]  # seconds of load so far, and the hottest GPU


@record
class Policy:
    """What a site expects of a node."""

    path: str = ""
    gpus: int | None = None
    nvlinks: int | None = None  # up, on each GPU
    driver: str | None = None  # a pattern, as in 580.*
    rdma_ports: int | None = None
    rdma_rate: float | None = None
    history: str | None = None
    floors: dict[str, float] = field(default_factory=dict)
    severity: dict[str, Literal["error", "warning", "ignore"]] = field(default_factory=dict)


@record
class Request:
    level: Level = "quick"
    timeout: float = 30.0
    gpus: list[str] = field(default_factory=list)
    include_busy: bool = False
    expect_gpus: int | None = None
    require_idle: bool = False
    min_free: int | None = None
    strict: bool = False
    lenient: bool = False
    ignore: list[str] = field(default_factory=list)
    duration: float = 60.0
    nccl: bool | None = None  # None: where there are two idle GPUs and a library
    ranks: list[str] = field(default_factory=list)
    python: str | None = None
    media: bool = False
    policy: Policy | None = None
    history: str | None = None  # a file
    outwaits_keepers: bool = False  # see whether those that keep a dead job's memory leave
    jobs: bool = False  # look at every job
    look_for: float | None = None  # seconds; otherwise only for as long as a job is suspect
    # Set by `pick` and `run`.
    visible: str | None = None  # stands in for CUDA_VISIBLE_DEVICES
    topology: bool = False
    passive_unless: int | None = None  # test only if there are just this many devices
    needs_room: bool = False  # a job is about to make a context on each GPU
    prove_busy: bool = False  # only in saved reports: every check now tests a busy GPU with room
    # Set in one rank of a job, which checks only its own GPU.
    local_rank: int | None = None
    local_ranks: int = 1
    caller: int | None = None  # set by `gate`: the PID of a process that goes on meanwhile
    caller_waits: bool = False  # its block has ended
    node_agent: bool = False  # set by `hook kubernetes`, whose pod judges the whole node
    # The rest are set by `fix`.
    find_all_holders: bool = False
    finds_survivors: bool = False  # of a dead rank, which takes a look at every job
    second_look: bool = False  # ghosts have been waited for already
    after_reload: bool = False  # this check verifies a reload of nvidia_uvm

    @property
    def active(self) -> bool:
        return self.level != "passive"

    @property
    def deep(self) -> bool:
        return self.level in ("full", "stress")

    @property
    def insists_on_nccl(self) -> bool:
        return bool(self.nccl or self.ranks)
