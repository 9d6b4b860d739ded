"""Who waits for whom, whatever the counts were read from."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

from gpudoctor.model.collectives import OPERATIONS, Rank, Standing
from gpudoctor.model.record import record

K = TypeVar("K", bound=Hashable)  # what tells one rank from another in every group
MOST_NAMED = 64


@record
class Lag(Generic[K]):
    """One kind of collective in one group, which some ranks have launched and others have not."""

    operation: str
    awaited: int
    lead: int
    behind: list[K]
    ahead: list[K]
    unnamed_behind: int = 0
    unnamed_ahead: int = 0

    @property
    def share_behind(self) -> float:
        behind = len(self.behind) + self.unnamed_behind
        return behind / (behind + len(self.ahead) + self.unnamed_ahead)


def operation_name(said: str) -> str:
    """One spelling for NCCL's and torch's."""
    bare = said.lower().replace("_", "")
    return next((name for name in OPERATIONS if name.replace("-", "") in bare), "collective")


def lag_in(operation: str, counts: Mapping[K, int], awaited: int | None = None) -> Lag[K] | None:
    """`awaited` is the first that has not finished, where that is known."""
    if not counts:
        return None
    least, most = min(counts.values()), max(counts.values())
    awaited = least + 1 if awaited is None else awaited
    if not least < awaited <= most:
        return None
    behind = [rank for rank, count in counts.items() if count < awaited]
    ahead = [rank for rank, count in counts.items() if count >= awaited]
    return Lag(operation, awaited, most - least, behind, ahead)


def standing_of(
    lags: list[Lag[K]], size: int, describe: Callable[[K], Rank], blocked: Collection[K] = ()
) -> Standing:
    """A rank that is behind in one group may only be waiting in another, or be `blocked`."""
    if not lags:
        return Standing("level", size)
    culprits = _waiting_for_nobody(lags, blocked)
    is_a_cycle = not culprits and any(lag.behind for lag in lags)
    theirs = [lag for lag in lags if culprits[0] in lag.behind] if culprits else lags
    lag = min(theirs, key=lambda one: one.share_behind)
    standing = Standing("mismatch" if is_a_cycle else "behind", size)
    if is_a_cycle and lag.share_behind < 0.5:  # all wait for each other, so blame the minority
        culprits, minority = lag.behind, set(lag.behind)
        elsewhere = (one for one in lags if minority.intersection(one.ahead))
        standing.instead = next((one.operation for one in elsewhere), "")
    standing.culprits = list(map(describe, culprits[:MOST_NAMED]))
    standing.culprit_count = len(culprits) or len(lag.behind) + lag.unnamed_behind
    standing.waiting_count = len(lag.ahead) + lag.unnamed_ahead
    numbers = (describe(rank).number for rank in lag.ahead[:MOST_NAMED])
    standing.waiting = sorted(number for number in numbers if number is not None)
    standing.operation, standing.awaited, standing.lead = lag.operation, lag.awaited, lag.lead
    return standing


def _waiting_for_nobody(lags: list[Lag[K]], blocked: Collection[K]) -> list[K]:
    """The ranks that are behind in some group, and ahead in none."""
    waiting = {rank for lag in lags for rank in lag.ahead}
    groups_behind = Counter(rank for lag in lags for rank in lag.behind)
    suspects = [rank for rank in groups_behind if rank not in waiting]
    likeliest = [rank for rank in suspects if rank not in blocked] or suspects
    if not any(lag.unnamed_ahead for lag in lags):
        return likeliest
    # Those that wait are not all known, but the cause is behind in more groups than they are.
    most = max(map(groups_behind.__getitem__, likeliest), default=0)
    return [rank for rank in likeliest if groups_behind[rank] == most]


def missing(ranks: list[Rank], count: int, size: int) -> Standing:
    standing = Standing("missing", size, culprits=ranks[:MOST_NAMED], culprit_count=count)
    standing.waiting_count = max(0, size - count)
    return standing
