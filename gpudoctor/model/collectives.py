"""How far a job's ranks have come in their collectives."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.record import record
from gpudoctor.text.quote import Quote

# Level: no rank waits for another. Joined: all are in one collective. Late: one makes all wait.
StandingKind = Literal["level", "joined", "behind", "mismatch", "missing", "late"]
# A name comes before any other that is part of it.
OPERATIONS = (
    *("barrier", "all-reduce", "all-gather", "all-to-all", "reduce-scatter", "broadcast"),
    *("reduce", "collective"),
)


@record
class Rank:
    number: int | None  # None if only its number in a smaller group is known
    pid: int | None = None
    host: str = ""
    local: bool = False  # on the machine that was looked at
    line: str = ""  # of the job's own code, as in train.py:14


@record
class Standing:
    """One look at all ranks, reduced to those that the others are waiting for."""

    kind: StandingKind
    size: int
    source: Literal["ras", "log", "dumps"] = "ras"
    culprits: list[Rank] = field(default_factory=list)  # the first few, where they are named
    culprit_count: int = 0
    waiting: list[int] = field(default_factory=list)  # likewise
    waiting_count: int = 0
    operation: str = "collective"
    awaited: int = 0  # the first of those that the culprits have not joined
    lead: float = 0  # of the others: in collectives, or where it is late in seconds
    instead: str = ""  # what mismatched culprits are in
    failing: bool = False  # NCCL has an error on some rank, or has given one up
    mark: str = ""  # changes whenever a count does
    skew: float = 0.0  # seconds between reading the first rank and the last
    at: float = 0.0
    quote: Quote | None = None
