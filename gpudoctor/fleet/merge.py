"""Nodes in, one report out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpudoctor import __version__
from gpudoctor.model.fleet import Collective, FleetReport, Node, Oddity, SharedFinding
from gpudoctor.model.report import (
    SCHEMA_VERSION,
    WORST_FIRST,
    Finding,
    NotChecked,
    verdict_of,
    worst,
)
from gpudoctor.report.hosts import fold
from gpudoctor.system.clock import epoch_seconds, now_text
from gpudoctor.text.units import HOUR, rate_text

_SEVERITIES = ("error", "warning", "info")
_COMPARED = {"driver": "driver", "vbios": "VBIOS", "gpu_count": "GPU count"}
_DIFFERS = "The step differs from node to node. On each, this gives its own:"
_SLOW = 0.85  # of the median


@dataclass
class Whole:
    """What belongs to no one node."""

    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    collective: Collective | None = None


def merge(nodes: list[Node], whole: Whole | None = None) -> FleetReport:
    whole = whole or Whole()
    unsure = not nodes or any(gap.essential for gap in whole.not_checked)
    _mark_stale(nodes)
    nodes = sorted(nodes, key=lambda node: (WORST_FIRST.index(node.verdict), node.host))
    verdicts = {verdict_of(whole.findings, unsure), *(node.verdict for node in nodes)}
    return FleetReport(
        schema_version=SCHEMA_VERSION,
        version=__version__,
        time=now_text(),
        verdict=worst(*verdicts),
        nodes=nodes,
        findings=_shared(nodes, whole.findings),
        odd=list(_oddities(nodes)),
        healthy=fold(node.host for node in nodes if node.verdict == "healthy"),
        exclude=fold(node.host for node in nodes if node.verdict != "healthy"),
        not_checked=whole.not_checked,
        collective=whole.collective,
    )


def _mark_stale(nodes: list[Node]) -> None:
    """Against the median, so that one node's wrong clock does not age all the others."""
    moments = [epoch_seconds(node.time) for node in nodes]
    known = sorted(filter(None, moments))
    for node, its in zip(nodes, moments, strict=True):
        node.stale = its is not None and bool(known) and its < known[len(known) // 2] - HOUR


def _shared(nodes: list[Node], homeless: Sequence[Finding]) -> list[SharedFinding]:
    groups: dict[tuple[object, ...], tuple[Finding, set[str]]] = {}
    for host, found in (
        *((None, finding) for finding in homeless),
        *((node.host, finding) for node in nodes for finding in node.findings),
    ):
        cause = (found.caused_by or "").partition("/")[0]
        # What is said about a rank is about that rank alone.
        rank = found.key if found.key.partition("/")[2].startswith("rank") else ""
        key = (found.id, found.severity, found.confidence, found.ignored, cause, rank)
        first, hosts = groups.setdefault(key, (replace(found), set()))
        hosts.update([host] if host else [])
        if found.commands != first.commands:  # one node's GPU number would be wrong on the next
            first.advice, first.commands = _DIFFERS, ["gpudoctor check"]
    shared = [
        SharedFinding(**vars(first), hosts=fold(hosts), host_count=len(hosts))
        for first, hosts in groups.values()
    ]
    shared.sort(
        key=lambda f: (
            f.ignored,
            _SEVERITIES.index(f.severity),
            bool(f.caused_by),
            -f.host_count,
            f.id,
        )
    )
    keys: Counter[str] = Counter()
    for one in shared:
        keys[one.id] += 1
        one.key = one.id if keys[one.id] == 1 else f"{one.id}#{keys[one.id]}"
        one.caused_by = one.caused_by and one.caused_by.partition("/")[0]
    return shared


def _oddities(nodes: list[Node]) -> Iterator[Oddity]:
    alike = defaultdict(list)
    for node in nodes:
        if node.gpu_name:
            alike[node.gpu_name].append(node)
    for group in (group for group in alike.values() if len(group) > 2):
        for name, label in _COMPARED.items():
            hosts = defaultdict(list)
            for node in group:
                if value := getattr(node, name):
                    hosts[str(value)].append(node.host)
            usual = max(hosts, key=lambda value: len(hosts[value]), default="")
            if 2 * len(hosts.get(usual, ())) > sum(map(len, hosts.values())):
                yield from (
                    Oddity(fold(odd), label, value, usual)
                    for value, odd in hosts.items()
                    if value != usual
                )
        rates = {node.host: node.memory_rate for node in group if node.memory_rate}
        median = sorted(rates.values())[len(rates) // 2] if len(rates) > 2 else 0
        if slow := {host: rate for host, rate in rates.items() if rate < _SLOW * median}:
            yield Oddity(
                fold(slow), "memory bandwidth", rate_text(max(slow.values())), rate_text(median)
            )
