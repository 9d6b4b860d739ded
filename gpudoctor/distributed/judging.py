"""What the ranks said, as one report on their hosts."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from gpudoctor.distributed.pairing import SIZES, SLOW, RankResult, Round, culprits
from gpudoctor.fleet.merge import Whole, merge
from gpudoctor.logs.explainer import Explainer
from gpudoctor.model.fleet import Collective, FleetReport, Node
from gpudoctor.model.nccl import SLOWEST_START
from gpudoctor.model.report import Finding, NotChecked, verdict_of, worst
from gpudoctor.model.request import Request
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import list_text

_LAUNCH = "Look at the launcher's log there, and at whether it can reach MASTER_ADDR."
_OUTCOMES = {
    "wrong": "got a wrong sum",
    "failed": "failed",
    "hung": "hung",
    "silent": "stopped answering",
}


@dataclass
class Roll:
    """All that the leading rank has learnt."""

    ranks: int
    hosts: dict[int, str] = field(default_factory=dict)  # some only from a neighbour's word
    checks: dict[int, Node] = field(default_factory=dict)
    gpus: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # UUIDs by host
    cpu_only: set[int] = field(default_factory=set)
    backend: str = "nccl"
    rounds: list[Round] = field(default_factory=list)
    lost: str | None = None  # why the store could not be reached

    @property
    def arrived(self) -> set[int]:
        return set(self.checks)


class _Findings:
    def __init__(self, roll: Roll, request: Request) -> None:
        self._roll, self._ignore = roll, request.ignore
        self.by_host: dict[str | None, list[Finding]] = defaultdict(list)

    def add(
        self, fault: str, ranks: list[int], what: str, advice: str, seen: list[str] | None = None
    ) -> None:
        """One finding for each host. With no ranks, one for the whole job."""
        groups: dict[str | None, list[int]] = defaultdict(list)
        for rank in ranks:
            groups[self._roll.hosts.get(rank)].append(rank)
        for host, own in groups.items() if ranks else [(None, ranks)]:
            who = (
                f"Rank{'s' * (len(own) > 1)} {list_text(own)}{f' on {host}' if host else ''} "
                if own
                else ""
            )
            self.by_host[host].append(
                Finding(
                    key=f"{fault}/rank{own[0] if own else 's'}",
                    id=fault,
                    severity="warning" if fault == "underperforming" else "error",
                    confidence="confirmed" if own else "likely",
                    gpus=[],
                    summary=f"{who}{what}.",
                    seen=seen or [],
                    action="inspect-hardware" if seen and own else "fix-setup",
                    advice=advice,
                    commands=[],
                    caused_by=None,
                    ignored=fault in self._ignore,
                )
            )


def judge(roll: Roll, request: Request) -> FleetReport:
    found = _Findings(roll, request)
    if roll.lost:
        found.add(
            "nccl-network",
            [],
            "Rank 0, or the store at MASTER_ADDR, cannot be reached",
            "Check that rank 0 started, and that MASTER_PORT is open.",
            [f"{roll.lost}."],
        )
    elif missing := sorted(set(range(roll.ranks)) - roll.arrived):
        found.add("nccl-timeout", missing, "never arrived", _LAUNCH)
    if roll.cpu_only and roll.backend == "nccl":
        found.add(
            "torch-cpu-only",
            sorted(roll.cpu_only),
            "has a torch without NCCL",
            "Install the other ranks' build there.",
        )
    unsure = _may_be_slow(roll)
    if roll.rounds and not unsure:
        _judge_collective(roll, found)
    whole = Whole(found.by_host.get(None, []))
    if unsure:
        why = "the ranks had not joined when time ran out; try --timeout 8m"
        whole.not_checked.append(NotChecked("the collective", why, essential=True))
    if roll.rounds:
        (everyone,) = roll.rounds[0].groups
        seconds = roll.rounds[0].seconds(everyone)
        whole.collective = Collective(
            roll.backend,
            roll.ranks,
            len(everyone),
            seconds is not None,
            seconds,
            SIZES[roll.backend],
        )
    if roll.backend == "gloo" or not roll.rounds:
        why = (
            "no rank could join"
            if not roll.rounds
            else "--no-nccl"
            if request.nccl is False
            else "torch was built without it"
        )
        essential = bool(request.nccl) or not roll.rounds
        whole.not_checked.append(NotChecked("NCCL", why, essential))
    return merge(_nodes(roll, found.by_host), whole)


def _may_be_slow(roll: Roll) -> bool:
    """Whether all that went wrong is a start that outlasted a short wait, beside no quicker one."""
    if not roll.rounds:
        return False
    results = [result for one in roll.rounds for result in one.results.values()]
    pairs = {result.outcome for one in roll.rounds[1:] for result in one.results.values()}
    unfinished = [result for result in results if result.outcome != "passed"]
    return (
        bool(unfinished)
        and len(pairs) < 2
        and all(one.outcome == "hung" and (one.seconds or 0) < SLOWEST_START for one in unfinished)
    )


def _judge_collective(roll: Roll, found: _Findings) -> None:
    whole, *pairings = roll.rounds
    (everyone,) = whole.groups
    silent = sorted(
        {
            r
            for one in roll.rounds
            for r, result in one.results.items()
            if result.outcome == "silent"
        }
    )
    if silent:
        found.add("nccl-timeout", silent, "stopped answering during the collective", _LAUNCH)
        return
    hosts, seconds = {rank: roll.hosts[rank] for rank in everyone}, whole.seconds(everyone)
    guilty = culprits(pairings, hosts) if len(pairings) == 2 else []
    seen = [_story(whole, everyone)]
    seen += [_story(one, group) for one in pairings for group in one.bad_groups(hosts)][:6]
    if seconds is not None:
        if guilty:
            found.add(
                "underperforming",
                guilty,
                "slowed the all-reduce with each partner",
                "Check that host's links and load, or leave it out.",
                seen,
            )
        elif seconds > SLOW:
            found.add(
                "underperforming",
                [],
                "The all-reduce is slow, and no one host stands out",
                "Check that NCCL_SOCKET_IFNAME names the fast network.",
                seen,
            )
        return
    results = [whole.results[rank] for rank in everyone]
    fault = (
        "nccl-timeout"
        if all(one.outcome in ("hung", "passed") for one in results)
        else "nccl-failed"
    )
    advice = (
        "Leave that host out, and check its links."
        if guilty
        else "Run it again with NCCL_DEBUG=INFO."
    )
    said = " ".join(dict.fromkeys(result.message for result in results[:256] if result.message))
    explainer = Explainer()
    if said:
        explainer.add("", [escape_control(said).encode()])
    for known in explainer.report().causes[:1]:
        if known.confidence != "possible":
            fault, advice = known.id, " ".join([known.advice, *known.commands])
    what = (
        "failed with each partner"
        if guilty
        else "The collective failed, and no one host stands out"
    )
    found.add(fault, guilty, what, advice, seen)


def _story(one: Round, group: list[int]) -> str:
    who = f"Ranks {list_text(group)}" if len(group) <= 2 else f"All {len(group)} ranks"
    if (seconds := one.seconds(group)) is not None:
        return f"{who}: passed, in {1000 * seconds:,.0f} ms."
    order = list(_OUTCOMES)
    failed = (rank for rank in group if one.results[rank].outcome != "passed")
    rank = min(failed, key=lambda rank: order.index(one.results[rank].outcome))
    return f"{who}: rank {rank} {_mishap(one.results[rank])}"


def _mishap(result: RankResult) -> str:
    first_line = result.message.partition("\n")[0][:300]
    return f"{_OUTCOMES[result.outcome]} while {result.step}. {first_line}".strip()


def _nodes(roll: Roll, extra: dict[str | None, list[Finding]]) -> list[Node]:
    nodes = {host: Node(host, "healthy") for host in roll.hosts.values()}
    for rank, check in sorted(roll.checks.items()):
        node = nodes[check.host]
        own = [
            replace(found, seen=[f"Found by rank {rank}.", *found.seen]) for found in check.findings
        ]
        keys = {found.key for found in node.findings}
        nodes[check.host] = replace(
            check,
            verdict=worst(node.verdict, check.verdict),
            findings=node.findings + [found for found in own if found.key not in keys],
            reason=node.reason or check.reason,
            gpu_count=len(roll.gpus[check.host]),
        )
    for host, node in nodes.items():
        node.findings += extra.get(host, [])
        node.verdict = worst(node.verdict, verdict_of(node.findings, unsure=False))
    return list(nodes.values())
