"""What the ranks of `check --distributed` show, as claims for the rule of each fault."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.nccl.attempts import SLOWEST_START
from gpudoctor.diagnosis.nccl.pairing import SLOW, bad_groups, culprits
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.model.distributed import DistributedEvidence, Round
from gpudoctor.model.report import THE_JOB, Action, NotChecked
from gpudoctor.model.request import Request
from gpudoctor.text.units import list_text, plural, rate_text, size_text

_LAUNCH = "Look at the launcher's log there, and at whether it can reach MASTER_ADDR."
# The likeliest to be the cause first.
_MISHAPS = {
    "wrong": "got a wrong sum",
    "failed": "failed",
    "hung": "hung",
    "silent": "stopped answering",
}


class _Trouble(NamedTuple):
    fault: str
    ranks: list[int]  # none if it is the whole job's
    what: str
    advice: str
    seen: Sequence[str] = ()


def job_claims(context: Context, fault: str) -> Claims:
    """One for each host that is at fault, or else one for the whole job."""
    job = context.evidence.job
    if job is None:
        return
    for trouble in _troubles(job):
        if trouble.fault == fault:
            yield from _claims(job, trouble)
    if fault == "underperforming":
        yield from _under_the_floor(job, context.request)


def _floor(job: DistributedEvidence, request: Request) -> tuple[str, float]:
    """Its key in the policy and its value, or 0. The network has NCCL's unless it has its own."""
    applies = request.deep and job.joined_hosts > 1
    floors = request.policy.floors if request.policy and applies else {}
    name = "network_bus_rate" if "network_bus_rate" in floors else "nccl_bus_rate"
    return name, floors.get(name, 0)


def _under_the_floor(job: DistributedEvidence, request: Request) -> Claims:
    (name, floor), rate = _floor(job, request), job.bus_rate
    if rate is None or rate >= floor or request.nccl is False:
        return
    claim = Claim(
        f"The bus bandwidth between hosts is {rate_text(rate)}, under the policy's floor of "
        f"{rate_text(floor)}.",
        action="fix-setup",
        seen=[f"An all-reduce of {size_text(job.large_bytes)} on {len(job.joined)} ranks."],
        advice="See whether NCCL uses the fast network, with GPUDirect, on every host:",
        commands=["export NCCL_DEBUG=INFO"],
        severity="error",
        facts={"figure": "network_bus_rate", "measured": rate, "baseline": floor},
        subject=THE_JOB,
    )
    if name == "nccl_bus_rate":
        claim.confidence = "likely"
        claim.seen.append("That is nccl_bus_rate. Set network_bus_rate if the network is slower.")
    yield claim


def _claims(job: DistributedEvidence, trouble: _Trouble) -> Claims:
    claim = Claim(
        f"{trouble.what}.", action="fix-setup", seen=list(trouble.seen), advice=trouble.advice
    )
    claim.severity = "warning" if trouble.fault == "underperforming" else "error"
    if not trouble.ranks:
        yield replace(claim, confidence="likely", subject=THE_JOB)
    hosts, by_host = job.hosts, defaultdict(list)
    for rank in trouble.ranks:
        by_host[hosts.get(rank)].append(rank)
    for host, ranks in by_host.items():
        who = f"{plural('Rank', len(ranks))} {list_text(ranks)}" + (f" on {host}" if host else "")
        action: Action = "inspect-hardware" if trouble.seen else "fix-setup"
        yield replace(
            claim,
            summary=f"{who} {claim.summary}",
            ranks=ranks,
            action=action,
            seen=list(claim.seen),
        )


def _troubles(job: DistributedEvidence) -> Iterator[_Trouble]:
    if job.lost:
        what = "Rank 0, or the store at MASTER_ADDR, cannot be reached"
        advice = "Check that rank 0 started, and that MASTER_PORT is open."
        yield _Trouble("nccl-network", [], what, advice, [f"{job.lost}."])
    elif missing := [rank.number for rank in job.ranks if not rank.arrived]:
        yield _Trouble("nccl-timeout", missing, "never arrived", _LAUNCH)
    cpu_only = [rank.number for rank in job.ranks if not rank.has_nccl]
    if cpu_only and job.backend == "nccl":
        advice = "Install the other ranks' build there."
        yield _Trouble("torch-cpu-only", cpu_only, "has a torch without NCCL", advice)
    if job.joined and not _may_be_slow(job) and (trouble := _collective_trouble(job)):
        yield trouble


def _collective_trouble(job: DistributedEvidence) -> _Trouble | None:
    whole, *pairings = job.rounds
    silent = {
        result.rank for one in job.rounds for result in one.results if result.outcome == "silent"
    }
    if silent:
        return _Trouble(
            "nccl-timeout", sorted(silent), "stopped answering during the collective", _LAUNCH
        )
    everyone = set(job.joined)
    hosts = {rank: host for rank, host in job.hosts.items() if rank in everyone}
    guilty = culprits(pairings, hosts) if len(pairings) == 2 else []
    pairs = [_outcome_of(one, group) for one in pairings for group in bad_groups(one, hosts)]
    seen, seconds = [_outcome_of(whole, job.joined), *pairs[:6]], whole.seconds(job.joined)
    if seconds is None:
        only_hung = all(result.outcome in ("hung", "passed") for result in whole.results)
        fault = "nccl-timeout" if only_hung else "nccl-failed"
        if guilty:
            advice = "Leave that host out, and check its links."
            return _Trouble(fault, guilty, "failed with each partner", advice, seen)
        what = "The collective failed, and no one host stands out"
        return _Trouble(fault, [], what, "Run it again with NCCL_DEBUG=INFO.", seen)
    if guilty:
        advice = "Check that host's links and load, or leave it out."
        return _Trouble(
            "underperforming", guilty, "slowed the all-reduce with each partner", advice, seen
        )
    if seconds > SLOW:
        what = "The all-reduce is slow, and no one host stands out"
        advice = "Check that NCCL_SOCKET_IFNAME names the fast network."
        return _Trouble("underperforming", [], what, advice, seen)
    return None


def _may_be_slow(job: DistributedEvidence) -> bool:
    """Whether every failure was a start that timed out early, with no quicker start to compare."""
    unfinished = [
        result for one in job.rounds for result in one.results if result.outcome != "passed"
    ]
    in_pairs = {result.outcome for one in job.rounds[1:] for result in one.results}
    return (
        bool(unfinished)
        and len(in_pairs) < 2
        and all(one.outcome == "hung" and (one.seconds or 0) < SLOWEST_START for one in unfinished)
    )


def _outcome_of(one: Round, group: list[int]) -> str:
    who = f"Ranks {list_text(group)}" if len(group) <= 2 else f"All {len(group)} ranks"
    if (seconds := one.seconds(group)) is not None:
        return f"{who}: passed, in {1000 * seconds:,.0f} ms."
    failed = (result for result in map(one.result, group) if result.outcome != "passed")
    worst = min(failed, key=lambda result: list(_MISHAPS).index(result.outcome))
    first_line = worst.message.partition("\n")[0][:300]
    mishap = f"{_MISHAPS[worst.outcome]} while {worst.step}. {first_line}"
    return f"{who}: rank {worst.rank} {mishap}".strip()


def job_gaps(job: DistributedEvidence, request: Request) -> Iterator[NotChecked]:
    if _may_be_slow(job):
        why = "the ranks had not joined when time ran out; try --timeout 8m"
        yield NotChecked("the collective", why, essential=True)
    if not job.rounds:
        yield NotChecked("NCCL", "no rank could join", essential=True)
    elif job.backend == "gloo":
        why = "--no-nccl" if request.nccl is False else "torch was built without it"
        yield NotChecked("NCCL", why, essential=bool(request.nccl))
    if _floor(job, request)[1] and (job.bus_rate is None or request.nccl is False):
        yield NotChecked("the policy's floor for the bus bandwidth", "NCCL did not measure it")
