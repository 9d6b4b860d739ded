"""What workers send about jobs. Only a look at jobs imports these."""

from dataclasses import field

from gpudoctor.model.collectives import Standing
from gpudoctor.model.jobs import LiveJob
from gpudoctor.model.record import record


@record
class JobList:
    jobs: list[LiveJob] = field(default_factory=list)


@record
class Counters:
    pid: int
    started: int
    state: str
    cpu_seconds: float
    read: int | None
    written: int | None
    backward_wakes: int = 0  # these two are of autograd's threads
    backward_seconds: float = 0.0


@record
class Activity:
    counters: list[Counters] = field(default_factory=list)


@record
class Rates:
    busy: int | None = None
    memory: int | None = None


@record
class RasReply:
    standing: Standing | None = None
    is_silent: bool = False
    why: str = ""


@record
class Frame:
    file: str
    line: int


@record
class Stack:
    frames: list[Frame] = field(default_factory=list)  # the innermost first
    why: str = ""


@record
class GroupTrace:
    """One rank's collectives in one process group."""

    name: str
    members: list[int]
    launched: int
    pending: int | None  # the first that has not finished
    operation: str  # these two are of that one, or else of the last
    shapes: str
    wait: float | None  # median seconds from a launch to its end


@record
class Dump:
    """What matters of one rank's flight recorder."""

    groups: list[GroupTrace] = field(default_factory=list)
    in_a_transfer: bool = False  # a send or a receive has not finished
    frames: list[Frame] = field(default_factory=list)  # of its last call
    why: str = ""  # it could not be read
