"""The ranks' flight recorders, set side by side."""

from collections import defaultdict
from statistics import median

from gpudoctor.collectives.frames import own_line
from gpudoctor.collectives.lags import MOST_NAMED, Lag, lag_in, missing, operation_name, standing_of
from gpudoctor.model.collectives import Rank, Standing
from gpudoctor.model.job_replies import Dump, GroupTrace

_SAME_ON_EVERY_RANK = ("all-reduce", "broadcast", "reduce")  # in shape
_NOTICEABLE = 0.1  # seconds; torch sees only this often that a collective has ended


class Dumps:
    def __init__(self) -> None:
        self._members: dict[str, list[int]] = {}
        self._traces: dict[str, dict[int, GroupTrace]] = defaultdict(dict)
        self._blocked: set[int] = set()
        self.lines: dict[int, str] = {}  # of each rank's last call

    def add(self, rank: int, dump: Dump) -> None:
        self.lines[rank] = own_line(dump.frames)
        if dump.in_a_transfer:
            self._blocked.add(rank)
        for trace in dump.groups:
            if trace.members:
                self._members[trace.name], trace.members = trace.members, []
            self._traces[trace.name][rank] = trace

    @property
    def absent(self) -> list[int]:
        return sorted({rank for ranks in self._members.values() for rank in ranks} - {*self.lines})

    def standing(self) -> Standing:
        standing = self._standing()
        standing.source = "dumps"
        return standing

    def _standing(self) -> Standing:
        absent, size = self.absent, len(self.lines) + len(self.absent)
        pending = {
            name: min(numbers)
            for name, traces in self._traces.items()
            if (numbers := [one.pending for one in traces.values() if one.pending is not None])
        }
        waiting = {
            rank
            for traces in self._traces.values()
            for rank, one in traces.items()
            if one.pending is not None
        }
        lags = [lag for name, first in pending.items() for lag in self._lags(name, first)]
        standing = standing_of(lags, size, self._describe, self._blocked | waiting)
        all_wait = waiting | self._blocked >= {*self.lines}
        if absent and all_wait and len(absent) <= len(self.lines) and standing.kind != "mismatch":
            return missing(list(map(Rank, absent)), len(absent), size)
        if lags:
            return standing
        if late := self._late(size):
            return late
        for name, first in pending.items():
            traces = self._traces[name].values()
            if all(one.pending == first for one in traces):
                operation = operation_name(next(iter(traces)).operation)
                return Standing("joined", size, operation=operation, awaited=first)
        return standing

    def _describe(self, rank: int) -> Rank:
        return Rank(rank, line=self.lines[rank])

    def _lags(self, name: str, first: int) -> list[Lag[int]]:
        traces = self._traces[name]
        counts = {rank: 0 for rank in self._members.get(name, []) if rank in self.lines}
        counts |= {rank: one.launched for rank, one in traces.items()}
        calls: dict[str, list[int]] = defaultdict(list)
        for rank, one in traces.items():
            if one.pending == first:
                calls[operation_name(one.operation)].append(rank)
        if lag := lag_in(next(iter(calls)), counts, first):
            return [lag]
        if len(calls) == 1 and (operation := next(iter(calls))) in _SAME_ON_EVERY_RANK:
            for rank in calls.pop(operation):
                calls[f"{operation} of {traces[rank].shapes}"].append(rank)
        # Each side waits in a call that the other has not made.
        usual = max(calls, key=lambda call: len(calls[call]))
        odd = [rank for call, ranks in calls.items() if call != usual for rank in ranks]
        other = next((call for call in calls if call != usual), "")
        both = [Lag(usual, first, 0, odd, calls[usual]), Lag(other, first, 0, calls[usual], odd)]
        return both if odd else []

    def _late(self, size: int) -> Standing | None:
        """The rank that comes last waits least, so this needs no synchronised clocks."""
        for traces in sorted(self._traces.values(), key=len, reverse=True):
            waits = {rank: one.wait for rank, one in traces.items() if one.wait is not None}
            usual = median([*waits.values(), max(waits.values())]) if waits else 0
            late = [
                rank for rank, wait in waits.items() if usual > max(3 * wait, wait + _NOTICEABLE)
            ]
            if late:
                culprits = list(map(Rank, late[:MOST_NAMED]))
                lead = round(usual - min(waits.values()), 3)
                return Standing("late", size, culprits=culprits, culprit_count=len(late), lead=lead)
        return None
