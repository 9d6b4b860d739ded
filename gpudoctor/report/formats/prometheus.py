"""Metrics for node_exporter's textfile collector."""

from collections.abc import Iterable
from typing import get_args

from gpudoctor.catalog.figures import FIGURES
from gpudoctor.diagnosis.engine.verdict import names_a_process
from gpudoctor.diagnosis.history.standing import records_after
from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import Finding, Report, Verdict
from gpudoctor.report.wording import devices
from gpudoctor.system.clock import epoch_seconds
from gpudoctor.system.extras import missing_extra
from gpudoctor.text.terminal import escape_control

try:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest
except ImportError:
    raise missing_extra("prometheus", "the prometheus format") from None

_HELP = {
    "last_run_timestamp_seconds": "When the check began.",
    "run_duration_seconds": "How long the check took.",
    "info": "Always 1, with gpudoctor's version and the level.",
    "gpus": "GPUs that the check covered.",
    "verdict": "1 for the verdict that was given, and 0 for the others.",
    "gpu_verdict": "1 for the verdict that this GPU or MIG instance was given.",
    "gpu_check_passed": "1 if the check passed, and 0 if it failed. Absent if it did neither.",
    "gpu_verified_bytes": "Memory that was written and read back correctly.",
    "gpu_last_passed_timestamp_seconds": "When the GPU last passed a test.",
    "gpu_bytes_per_second": "A bandwidth, as a test last measured it.",
    "gpu_operations_per_second": "A rate of the tensor cores, as a test last measured it.",
    "node_taken_out": "1 while the hook keeps the node out of service.",
    "node_over_cap": "1 while only the cap keeps the hook from taking the node out of service.",
    "gpu_peak_bytes": "The most memory that was in use while it was watched.",
    "node_check_passed": "As gpu_check_passed, for the node's own checks.",
    "part_findings": "Findings about a part that is no GPU. They are among the findings too.",
    "gpu_lifetime_errors": "Errors and repairs in the GPU's life, by kind.",
    "fleet_verdict": "1 for the worst verdict of any node.",
    "node_verdict": "1 for the verdict that this node was given.",
    "fleet_findings": "Nodes that have this finding.",
    "findings": "Findings that are not ignored. gpu is empty for the whole node.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._gauges: dict[str, Gauge] = {}

    def add(self, metric: str, value: float, **labels: object) -> None:
        if metric not in self._gauges:
            name = f"gpudoctor_{metric}"
            self._gauges[metric] = Gauge(name, _HELP[metric], labels, registry=self._registry)
        gauge = self._gauges[metric]
        (gauge.labels(*map(escape_control, labels.values())) if labels else gauge).inc(value)

    def verdict(self, metric: str, given: Verdict, **labels: object) -> None:
        for verdict in get_args(Verdict):
            self.add(metric, verdict == given, **labels, verdict=verdict)

    def last_run(self, time: str) -> None:
        if (began := epoch_seconds(time)) is not None:
            self.add("last_run_timestamp_seconds", began)

    def findings(self, findings: Iterable[Finding]) -> None:
        for finding in (one for one in findings if not one.ignored):
            names = dict.fromkeys(
                gpu.pci if gpu.index is None else gpu.index for gpu in finding.gpus
            )
            weight = {"severity": finding.severity, "confidence": finding.confidence}
            for name in names or [""]:
                self.add("findings", 1, id=finding.id, **weight, gpu=name)
            if finding.subject and not names_a_process(finding):
                self.add("part_findings", 1, id=finding.id, **weight, subject=finding.subject)

    def tests(self, report: Report) -> None:
        """A passive check has these from the node's record."""
        earlier = report.evidence.earlier_tests
        numbers = {gpu.uuid: gpu.index for gpu in report.gpus}
        for record in earlier.gpus if earlier else records_after(report, [], []):
            labels = {"gpu": numbers.get(record.uuid, ""), "uuid": record.uuid}
            if (passed := epoch_seconds(record.passed_at)) is not None:
                self.add("gpu_last_passed_timestamp_seconds", passed, **labels)
            for name, speed in record.speeds.items():
                unit = "operations" if name in FIGURES and FIGURES[name].unit == "op/s" else "bytes"
                self.add(f"gpu_{unit}_per_second", speed, **labels, figure=name)

    def text(self) -> str:
        return generate_latest(self._registry).decode()


def render(report: Report) -> str:
    return metrics_of(report).text()


def metrics_of(report: Report) -> Metrics:
    metrics = Metrics()
    metrics.last_run(report.time)
    metrics.add("run_duration_seconds", report.evidence.seconds)
    metrics.add("info", 1, version=report.version, level=report.level)
    metrics.add("gpus", len(report.gpus))
    metrics.verdict("verdict", report.verdict)
    for _, gpu, device in devices(report):
        labels = {"gpu": gpu.index, "uuid": device.uuid or ""}
        metrics.verdict("gpu_verdict", device.verdict, **labels)
        metrics.add("gpu_verified_bytes", device.verified_bytes, **labels)
        for check, outcome in device.checks.items():
            if outcome in ("passed", "failed"):
                metrics.add("gpu_check_passed", outcome == "passed", **labels, check=check)
    for gpu in report.gpus:
        for kind, count in gpu.lifetime_errors.items():
            metrics.add("gpu_lifetime_errors", count, gpu=gpu.index, uuid=gpu.uuid or "", kind=kind)
    for check, outcome in report.checks.items():
        if outcome in ("passed", "failed"):
            metrics.add("node_check_passed", outcome == "passed", check=check)
    uses = report.watch.gpus if report.watch else []
    for use in uses:
        if use.peak_bytes is not None:
            metrics.add("gpu_peak_bytes", use.peak_bytes, gpu=use.index, uuid=use.uuid or "")
    metrics.tests(report)
    metrics.findings(report.findings)
    return metrics


def render_fleet(report: FleetReport) -> str:
    metrics = Metrics()
    metrics.last_run(report.time)
    metrics.verdict("fleet_verdict", report.verdict)
    for node in report.nodes:
        metrics.verdict("node_verdict", node.verdict, node=node.host)
    for found in report.findings:
        if not found.ignored:
            metrics.add("fleet_findings", found.host_count, id=found.id, severity=found.severity)
    return metrics.text()
