"""Phrases about many nodes, which every format shares."""

from collections import Counter, defaultdict

from gpudoctor.model.fleet import FleetReport, SharedFinding
from gpudoctor.model.report import NO_ERROR
from gpudoctor.report.hosts import fold
from gpudoctor.report.wording import job_fault_words
from gpudoctor.text.units import count_text, rate_text, size_text


def _untested(report: FleetReport) -> list[str]:
    sound = (node for node in report.nodes if node.verdict in NO_ERROR)
    return [node.host for node in sound if node.untested]


def verdict_words(report: FleetReport) -> str:
    if words := job_fault_words(report.verdict, report.findings):
        return words
    unproved = report.verdict == "healthy" and _untested(report)
    return "no fault seen, but not all tested" if unproved else report.verdict


def census(report: FleetReport) -> str:
    counts = Counter(
        "untested" if node.verdict == "healthy" and node.untested else node.verdict
        for node in report.nodes
    )
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())


def about(found: SharedFinding) -> str:
    numbers = ",".join(str(gpu.index) for gpu in found.gpus if gpu.index is not None)
    where = f"GPU {numbers}" if numbers else found.subject or ""
    if found.host_count > 1:
        return f"{found.hosts} (as on the first{where and ', '}{where})"
    return f"{found.hosts} {where}".strip()


def _unknown(report: FleetReport) -> dict[str, str]:
    """Each reason, with its nodes."""
    hosts = defaultdict(list)
    for node in report.nodes:
        if node.verdict == "unknown":
            hosts[node.reason or ""].append(node.host)
    return {reason: fold(names) for reason, names in hosts.items()}


def remarks(report: FleetReport) -> list[str]:
    lines = [f"{hosts}: unknown: {reason}" for reason, hosts in _unknown(report).items()]
    lines += [
        f"{odd.hosts}: odd: {odd.what} {odd.value}, where most have {odd.usual}"
        for odd in report.odd
    ]
    if hosts := _untested(report):
        lines.append(
            f"{fold(hosts)}: not every GPU was tested. That takes the quick level, and room on a "
            "busy GPU; the full level takes an idle one."
        )
    if stale := [node.host for node in report.nodes if node.stale]:
        lines.append(f"{fold(stale)}: stale: over an hour older than most of the reports")
    if run := report.collective:
        result = "passed" if run.passed else "failed"
        timing = f", {size_text(run.bytes)} in {1000 * run.seconds:,.1f} ms" if run.seconds else ""
        lines.append(
            f"{run.backend}: barrier and all-reduce {result} on {run.joined} "
            f"of {count_text(run.ranks, 'rank')}{timing}."
        )
        if run.bus_rate:
            where = f"between {run.hosts} hosts" if run.hosts > 1 else "on one host"
            size = size_text(run.large_bytes)
            lines.append(f"Bus bandwidth {where}: {rate_text(run.bus_rate)}, on {size}.")
    return lines + [f"Not checked: {gap.what} ({gap.why})." for gap in report.not_checked]
