"""The report of `check --distributed`: the rules' findings on its ranks, each put on its host."""

from collections import defaultdict
from dataclasses import replace

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.diagnosis.nccl.distributed import job_gaps
from gpudoctor.fleet.merge import Whole, merge
from gpudoctor.fleet.node_report import host_name
from gpudoctor.model.distributed import REDUCED_BYTES, DistributedEvidence
from gpudoctor.model.fleet import Collective, FleetReport, JobRecord, Node, RankCheck
from gpudoctor.model.report import machine_verdict, worst
from gpudoctor.model.secrets import mask_all


def report_on_job(record: JobRecord) -> FleetReport:
    nodes, whole = judge_job(record)
    return replace(merge(nodes, whole), evidence=record)


def judge_job(record: JobRecord) -> tuple[list[Node], Whole]:
    mask_all(record)
    job = record.evidence.job or DistributedEvidence([])
    hosts = {rank: host_name(host) for rank, host in job.hosts.items()}
    nodes = _nodes(job, hosts, record.checks)
    whole = Whole([], list(job_gaps(job, record.evidence.request)), _collective(job))
    for finding in diagnose(record.evidence).findings:
        at_fault = dict.fromkeys(hosts.get(rank) for rank in finding.ranks)
        for host in at_fault or [None]:
            (nodes[host].findings if host else whole.findings).append(finding)
    for node in nodes.values():
        node.verdict = worst(node.verdict, machine_verdict(node.findings))
    return list(nodes.values()), whole


def _nodes(
    job: DistributedEvidence, hosts: dict[int, str], checks: list[RankCheck]
) -> dict[str, Node]:
    """Each host, with what its ranks' own checks found."""
    nodes = {host: Node(host, "healthy") for host in hosts.values()}
    gpus = defaultdict(set)
    for rank in job.ranks:
        gpus[hosts.get(rank.number)].update(rank.gpus)
    for check in sorted(checks, key=lambda check: check.rank):
        host = host_name(check.node.host)
        earlier = nodes.get(host) or Node(host, "healthy")
        keys = {finding.key for finding in earlier.findings}
        new = [
            replace(finding, seen=[f"Found by rank {check.rank}.", *finding.seen])
            for finding in check.node.findings
            if finding.key not in keys
        ]
        nodes[host] = replace(
            check.node,
            host=host,
            verdict=worst(earlier.verdict, check.node.verdict),
            findings=earlier.findings + new,
            reason=earlier.reason or check.node.reason,
            gpu_count=len(gpus[host]),
            gpus=list({gpu.uuid: gpu for gpu in earlier.gpus + check.node.gpus}.values()),
        )
    return nodes


def _collective(job: DistributedEvidence) -> Collective | None:
    if not job.rounds:
        return None
    seconds = job.rounds[0].seconds(job.joined)
    return Collective(
        backend=job.backend,
        ranks=len(job.ranks),
        joined=len(job.joined),
        passed=seconds is not None,
        seconds=seconds,
        bytes=REDUCED_BYTES[job.backend],
        hosts=job.joined_hosts,
        bus_rate=job.bus_rate,
        large_bytes=job.large_bytes,
    )
