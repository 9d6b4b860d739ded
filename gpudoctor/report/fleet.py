"""The report on many nodes, in each format."""

import json
import shlex
from collections import Counter, defaultdict
from dataclasses import replace

from gpudoctor.model.codec import encode
from gpudoctor.model.fleet import FleetReport, SharedFinding
from gpudoctor.report.formats import junit, markdown
from gpudoctor.report.formats.line import fit
from gpudoctor.report.formats.table import paint, render_finding
from gpudoctor.report.hosts import fold
from gpudoctor.text.terminal import escape_control, wrap
from gpudoctor.text.units import count_text, size_text


def render(report: FleetReport, form: str) -> str:
    if form == "json":
        return json.dumps(encode(report), indent=1) + "\n"
    return {
        "table": _table,
        "line": _line,
        "junit": _junit,
        "markdown": _markdown,
        "prometheus": _prometheus,
    }[form](report)


def _untested(report: FleetReport) -> list[str]:
    sound = (node for node in report.nodes if node.verdict in ("healthy", "degraded"))
    return [node.host for node in sound if node.untested]


def _verdict_words(report: FleetReport) -> str:
    unproved = report.verdict == "healthy" and _untested(report)
    return "no fault seen, but not all tested" if unproved else report.verdict


def _census(report: FleetReport) -> str:
    counts = Counter(
        "untested" if node.verdict == "healthy" and node.untested else node.verdict
        for node in report.nodes
    )
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())


def _about(found: SharedFinding) -> str:
    numbers = ",".join(str(gpu.index) for gpu in found.gpus if gpu.index is not None)
    gpus = f" GPU {numbers}" if numbers else ""
    return found.hosts + (
        f" (as on the first{gpus and ','}{gpus})" if found.host_count > 1 else gpus
    )


def _unknown(report: FleetReport) -> dict[str, str]:
    """Each reason, with its nodes."""
    hosts = defaultdict(list)
    for node in report.nodes:
        if node.verdict == "unknown":
            hosts[node.reason or ""].append(node.host)
    return {reason: fold(names) for reason, names in hosts.items()}


def _remarks(report: FleetReport) -> list[str]:
    lines = [f"{hosts}: unknown: {reason}" for reason, hosts in _unknown(report).items()]
    lines += [
        f"{odd.hosts}: odd: {odd.what} {odd.value}, where most have {odd.usual}"
        for odd in report.odd
    ]
    if hosts := _untested(report):
        lines.append(
            f"{fold(hosts)}: not every GPU was tested. That takes the quick level, and on a busy "
            "GPU --include-busy."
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
    return lines + [f"Not checked: {gap.what} ({gap.why})." for gap in report.not_checked]


def _table(report: FleetReport) -> str:
    nodes = count_text(len(report.nodes), "node")
    blocks = [[f"{nodes}: {paint(_verdict_words(report), report.verdict)} ({_census(report)})"]]
    blocks += [render_finding(found, _about(found)) for found in report.findings]
    blocks.append([line for remark in _remarks(report) for line in wrap(remark, rest="  ")])
    lists = (("Healthy: ", report.healthy), ("Exclude: sbatch --exclude=", report.exclude))
    blocks.append(
        [f"{label}{shlex.quote(escape_control(hosts))}" for label, hosts in lists if hosts]
    )
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _line(report: FleetReport) -> str:
    worst = [f for f in report.findings if f.severity != "info" and not f.ignored]
    if worst and report.verdict != "unknown":
        return fit(f"{worst[0].id} {worst[0].hosts}".strip() + f": {_census(report)}")
    return fit(
        f"{report.verdict}{f' {report.exclude}' if report.exclude else ''}: {_census(report)}"
    )


def _junit(report: FleetReport) -> str:
    suite = junit.Suite("fleet", timestamp=report.time.removesuffix("Z"))
    for node in report.nodes:
        result = {"unhealthy": "failure", "unknown": "error"}.get(node.verdict)
        faults = [f"{found.key}: {found.summary}" for found in node.findings]
        suite.case(f"node {node.host}", result, node.reason or next(iter(faults), ""), faults)
    for found in report.findings:
        suite.finding(replace(found, key=f"{found.id} {found.hosts}".strip()), strict=False)
    if remarks := _remarks(report):
        suite.case("remarks", None, "", remarks)
    return junit.document([suite])


def _markdown(report: FleetReport) -> str:
    blocks = [
        f"## {count_text(len(report.nodes), 'node')}: {_verdict_words(report)}",
        _census(report),
    ]
    for found in report.findings:
        blocks += markdown.finding_blocks(found, _about(found))
    lists = (("Healthy", report.healthy), ("Exclude", report.exclude))
    remarks = [*_remarks(report), *(f"{label}: {hosts}" for label, hosts in lists if hosts)]
    blocks.append("\n".join(f"- {markdown.escape(remark)}" for remark in remarks))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _prometheus(report: FleetReport) -> str:
    from gpudoctor.report.formats.prometheus import Metrics

    metrics = Metrics()
    metrics.last_run(report.time)
    metrics.verdict("fleet_verdict", report.verdict)
    for node in report.nodes:
        metrics.verdict("node_verdict", node.verdict, node=node.host)
    for found in report.findings:
        if not found.ignored:
            metrics.add("fleet_findings", found.host_count, id=found.id, severity=found.severity)
    return metrics.text()
