"""Two rounds of pairs with different partners, and whom they point to. Pure."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

SIZES = {"nccl": 16 << 20, "gloo": 1 << 20}  # bytes in the all-reduce
SLOW = 0.25  # seconds for an all-reduce that takes 0.13 s over gigabit Ethernet
_SLOWER, _NOISE = 3, 0.005


@dataclass
class RankResult:
    outcome: Literal["passed", "wrong", "failed", "hung", "silent"]
    step: str = ""
    message: str = ""
    seconds: float | None = None


@dataclass
class Round:
    groups: list[list[int]]
    results: dict[int, RankResult]

    def seconds(self, group: list[int]) -> float | None:
        """None if it did not pass."""
        results = [self.results[rank] for rank in group]
        passed = all(result.outcome == "passed" for result in results)
        return max(result.seconds or 0 for result in results) if passed else None

    def bad_groups(self, hosts: dict[int, str]) -> list[list[int]]:
        """Failed, slow outright, or between hosts and much slower than the fastest such."""
        between = [group for group in self.groups if len({hosts[rank] for rank in group}) > 1]
        best = min(filter(None, map(self.seconds, between)), default=SLOW)
        return [
            group
            for group in self.groups
            if (seconds := self.seconds(group)) is None
            or seconds > SLOW
            or (seconds > _SLOWER * best + _NOISE and len({hosts[rank] for rank in group}) > 1)
        ]


def first_pairs(hosts: dict[int, str]) -> list[list[int]]:
    """Neighbours in an order that goes round the hosts, so that pairs cross the network."""
    seen: Counter[str] = Counter()
    places = {}
    for rank in sorted(hosts):
        places[rank] = (seen[hosts[rank]], hosts[rank])
        seen[hosts[rank]] += 1
    return _paired(sorted(hosts, key=places.__getitem__))


def second_pairs(first: Round, hosts: dict[int, str]) -> list[list[int]]:
    """Each rank of a bad pair with one that has passed, from another host if there is one."""
    suspects = [rank for group in first.bad_groups(hosts) for rank in group]
    paired = {rank for group in first.groups for rank in group}
    spare = sorted(set(hosts) - paired)
    cleared, pairs, rest = sorted(paired - set(suspects)), [], []
    if not cleared:  # so the odd one out is the best partner that there is
        cleared, spare = spare, []
    for rank in suspects + spare:
        partner = min(cleared, key=lambda other: hosts[other] == hosts[rank], default=None)
        if partner is None:
            rest.append(rank)
        else:
            cleared.remove(partner)
            pairs.append([rank, partner])
    return pairs + (_paired(rest[1:] + rest[:1]) if len(rest) > 2 else [])


def culprits(rounds: list[Round], hosts: dict[int, str]) -> list[int]:
    """Hosts that explain every bad pair, or else ranks that were bad beside a good one."""
    bad = [set(group) for one in rounds for group in one.bad_groups(hosts)]
    tried = Counter(rank for one in rounds for group in one.groups for rank in group)
    failures = Counter(rank for group in bad for rank in group)
    cleared = {rank for rank in tried if failures[rank] < tried[rank]}
    twice = {rank for rank in tried if failures[rank] == len(rounds)}
    # One try is enough where it is the only rank of its pair that has not passed with another.
    twice |= {rank for group in bad if len(group - cleared) == 1 for rank in group - cleared}
    by_host = defaultdict(set)
    for rank, host in hosts.items():
        by_host[host].add(rank)
    whole = {
        rank
        for ranks in by_host.values()
        if ranks & twice and not ranks & cleared
        for rank in ranks
    }
    if whole and cleared and all(group & whole for group in bad):
        return sorted(whole)
    return sorted(rank for rank in twice if any(rank in one and one & cleared for one in bad))


def _paired(ranks: list[int]) -> list[list[int]]:
    """An odd one out waits for the second round."""
    return [ranks[start : start + 2] for start in range(0, len(ranks) - 1, 2)]
