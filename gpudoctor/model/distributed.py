"""Evidence from the ranks of `check --distributed`."""

from dataclasses import field
from functools import cached_property
from typing import Literal

from gpudoctor.model.record import record

Backend = Literal["nccl", "gloo"]
REDUCED_BYTES = {"nccl": 16 << 20, "gloo": 1 << 20}
LARGE_BYTES = {"nccl": 1 << 30, "gloo": 64 << 20}  # at the full level, for the bandwidth


@record
class JobRank:
    number: int
    host: str | None = None  # for one that never arrived, a neighbour's word
    arrived: bool = False
    fit: bool = False  # its own check passed
    has_nccl: bool = True
    gpus: list[str] = field(default_factory=list)


@record
class RankResult:
    rank: int
    outcome: Literal["passed", "wrong", "failed", "hung", "silent"]
    step: str = ""
    message: str = ""
    seconds: float | None = None
    large_bytes: int = 0
    large_seconds: float | None = None


@record
class Round:
    """One all-reduce in each group, all at the same time."""

    groups: list[list[int]]
    results: list[RankResult]

    @cached_property
    def _by_rank(self) -> dict[int, RankResult]:
        return {result.rank: result for result in self.results}

    def result(self, rank: int) -> RankResult:
        return self._by_rank.get(rank) or RankResult(rank, "silent")

    def seconds(self, group: list[int]) -> float | None:
        """The time of the group's slowest rank. None if the group did not pass."""
        results = list(map(self.result, group))
        if any(result.outcome != "passed" for result in results):
            return None
        return max((result.seconds or 0 for result in results), default=0)


@record
class DistributedEvidence:
    ranks: list[JobRank]
    backend: Backend = "nccl"
    rounds: list[Round] = field(default_factory=list)  # every fit rank, then two rounds of pairs
    lost: str | None = None  # why the store could not be reached

    @property
    def hosts(self) -> dict[int, str]:
        return {rank.number: rank.host for rank in self.ranks if rank.host}

    @property
    def joined(self) -> list[int]:
        return [rank for one in self.rounds[:1] for group in one.groups for rank in group]

    @property
    def large_bytes(self) -> int:
        return min((self.rounds[0].result(rank).large_bytes for rank in self.joined), default=0)

    @property
    def bus_rate(self) -> float | None:
        """As nccl-tests defines it, so that it does not depend on the number of ranks."""
        count = len(self.joined)
        if count < 2 or not self.large_bytes or self.rounds[0].seconds(self.joined) is None:
            return None
        slowest = max(self.rounds[0].result(rank).large_seconds or 0 for rank in self.joined)
        return self.large_bytes / slowest * 2 * (count - 1) / count if slowest > 0 else None

    @property
    def joined_hosts(self) -> int:
        hosts = self.hosts
        return len({hosts.get(rank) for rank in self.joined})
