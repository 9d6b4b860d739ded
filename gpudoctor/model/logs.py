"""Evidence that only text can give: what programs printed, and where."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.collectives import Standing
from gpudoctor.model.record import record
from gpudoctor.text.quote import Quote

# What the job was doing, as far as the lines around a message show.
Phase = Literal["unknown", "starting", "joining", "forked", "running"]
# How a job ended, from the most telling. A bug is an exception that no GPU can have caused.
EndingKind = Literal[
    "bug", "cancelled", "exception", "fatal", "killed", "crash", "exit", "stopped", "error"
]
# Which part of the software or the machine a failure is in.
Layer = Literal[
    "driver", "container", "media", "package", "build", "scheduler", "network", "host", "script"
]
MOST_COUNTED = 100  # repeats of a message; the middle of a longer storm is not read
# The cure for fragmentation, from the oldest PyTorch to the newest.
SPLIT_LIMIT, EXPANDABLE, EXPANDABLE_RENAMED = ALLOCATOR_SETTINGS = (
    "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128",
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    "PYTORCH_ALLOC_CONF=expandable_segments:True",
)


@record
class Message:
    """One known message, however often it came. The quote is its first."""

    kind: str  # a key of the catalogue
    quote: Quote
    phase: Phase = "unknown"
    count: int = 1
    ranks: list[int] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    age: float | None = None  # known only for a kernel line that a check has read
    last_line: int = 0  # where it came last, in the file that is quoted
    survived: bool = False  # the job went on after it

    def __str__(self) -> str:
        ranks = f", from {len(self.ranks)} ranks" if len(self.ranks) > 1 else ""
        count = f"over {MOST_COUNTED}" if self.count > MOST_COUNTED else self.count
        return f"{self.quote}" + (f" [on {count} lines{ranks}]" if self.count > 1 else "")


@record
class FailedAllocation:
    """The figures of PyTorch's out-of-memory error, in bytes."""

    quote: Quote
    request: int
    total: int
    free: int
    allocated: int
    reserved: int  # including what is allocated
    own: int | None = None  # the whole process, where it says so
    processes: list[int] = field(default_factory=list)  # which may include the job itself
    allowed: int | None = None
    setting: str = ""  # the allocator setting that this version has


@record
class Ending:
    """A sign that a job failed, whatever the reason."""

    kind: EndingKind
    quote: Quote
    name: str = ""  # of the exception or the signal
    rank: int | None = None


@record
class Failure:
    """The last burst of errors, by its most telling lines."""

    first: Ending  # or the root of a chain of exceptions
    last: Ending | None = None  # the exception or the signal that it led to
    advice: Quote | None = None  # the program's own
    layer: Layer | None = None

    @property
    def quoted(self) -> list[Ending]:
        return [self.first, self.last] if self.last else [self.first]


@record
class LogEvidence:
    sources: list[str] = field(default_factory=list)
    lines: int = 0
    alone: bool = True  # no live check stands beside it
    recognised: bool = False
    cut_short: list[str] = field(default_factory=list)  # sources that end in the middle
    unread_reports: list[str] = field(default_factory=list)  # why, for each one inside a log
    messages: list[Message] = field(default_factory=list)
    allocations: list[FailedAllocation] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)  # at most one of each kind
    unread: list[str] = field(default_factory=list)  # each part that could not be read, and why
    standings: list[Standing] = field(default_factory=list)
    dumps: int = 0  # flight recorders among the sources
    failure: Failure | None = None
    last_line: Quote | None = None  # of a job's log that does not show how the job ended
    complaint: Quote | None = None  # the last that is no failure, if nothing went on after it
    passed_over: list[str] = field(default_factory=list)  # the first few files that are no logs
    passed_over_count: int = 0
    bystanders: list[str] = field(default_factory=list)  # other services that failed, in a journal
