"""Two rounds of pairs with different partners, and whom they point to."""

from collections import Counter
from itertools import chain

from gpudoctor.model.distributed import Round

SLOW = 0.25  # seconds for an all-reduce that takes 0.13 s over gigabit Ethernet
_SLOWER, _NOISE = 3, 0.005


def bad_groups(one: Round, hosts: dict[int, str]) -> list[list[int]]:
    """The groups that failed, were slow, or were far slower than others that span hosts."""
    between = [group for group in one.groups if len({hosts.get(rank) for rank in group}) > 1]
    best = min(filter(None, map(one.seconds, between)), default=SLOW)

    def is_bad(group: list[int]) -> bool:
        seconds = one.seconds(group)
        if seconds is None or seconds > SLOW:
            return True
        return seconds > _SLOWER * best + _NOISE and group in between

    return list(filter(is_bad, one.groups))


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
    suspects = [rank for group in bad_groups(first, hosts) for rank in group]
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
    if len(rest) > 2:  # turned by one, so that each gets a new partner
        pairs += _paired(rest[1:] + rest[:1])
    return pairs


def culprits(rounds: list[Round], hosts: dict[int, str]) -> list[int]:
    """The ranks to blame: whole hosts if those explain every bad pair, or else single ranks."""
    bad_pairs = [set(group) for one in rounds for group in bad_groups(one, hosts)]
    tries = Counter(chain.from_iterable(group for one in rounds for group in one.groups))
    failures = Counter(chain.from_iterable(bad_pairs))
    cleared = {rank for rank in tries if failures[rank] < tries[rank]}
    suspects = {rank for rank in tries if failures[rank] == len(rounds)}
    for pair in bad_pairs:
        if len(pair - cleared) == 1:  # its partner has passed with another, so once is enough
            suspects |= pair - cleared
    on_bad_hosts = _with_their_hosts(suspects, cleared, hosts)
    if cleared and on_bad_hosts and all(pair & on_bad_hosts for pair in bad_pairs):
        return sorted(on_bad_hosts)
    return sorted(suspects & {rank for pair in bad_pairs if pair & cleared for rank in pair})


def _with_their_hosts(suspects: set[int], cleared: set[int], hosts: dict[int, str]) -> set[int]:
    """All the ranks of each host that has a suspect, and no rank that is cleared."""
    bad_hosts = set(map(hosts.get, suspects)) - set(map(hosts.get, cleared))
    return {rank for rank, host in hosts.items() if host in bad_hosts}


def _paired(ranks: list[int]) -> list[list[int]]:
    """Neighbours in twos. If one is left over, it waits for the second round."""
    return [ranks[start : start + 2] for start in range(0, len(ranks) - 1, 2)]
