"""Nodes in, one report out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpudoctor.diagnosis.engine.verdict import names_a_process
from gpudoctor.fleet.oddities import oddities
from gpudoctor.model.fleet import Collective, FleetReport, Node, SharedFinding
from gpudoctor.model.report import (
    SCHEMA_VERSION,
    WORST_FIRST,
    Finding,
    NotChecked,
    common_facts,
    verdict_of,
    worst,
)
from gpudoctor.model.secrets import mask_all
from gpudoctor.report.hosts import fold
from gpudoctor.system.clock import epoch_seconds, now_text
from gpudoctor.text.units import HOUR
from gpudoctor.version import __version__

_SEVERITIES = ("error", "warning", "info")
_DIFFERS = "The step differs from node to node. On each, this gives its own:"
# Figures, with their units and in lists. An error's code is not matched.
_FIGURES = re.compile(r"(?<![\w.(])(?<!Xid )\d(?:[\d.,]|(?:,| and) \d)*(?: [MG]iB)?")


@dataclass
class Whole:
    """What belongs to no one node."""

    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    collective: Collective | None = None

    def add(self, other: "Whole") -> None:
        self.findings += other.findings
        self.not_checked += other.not_checked
        self.collective = other.collective


def merge(nodes: list[Node], whole: Whole | None = None) -> FleetReport:
    nodes, whole = mask_all([nodes, whole or Whole()])
    unsure = not nodes or any(gap.essential for gap in whole.not_checked)
    _mark_stale(nodes)
    nodes = sorted(nodes, key=lambda node: (WORST_FIRST.index(node.verdict), node.host))
    findings = [*whole.findings, *(found for node in nodes for found in node.findings)]
    verdicts = {verdict_of(findings, unsure), *(node.verdict for node in nodes)}
    return FleetReport(
        schema_version=SCHEMA_VERSION,
        version=__version__,
        time=now_text(),
        verdict=worst(*verdicts),
        nodes=nodes,
        findings=_shared(nodes, whole.findings),
        odd=list(oddities(nodes)),
        healthy=fold(node.host for node in nodes if node.verdict == "healthy"),
        exclude=fold(node.host for node in nodes if node.verdict != "healthy"),
        not_checked=whole.not_checked,
        collective=whole.collective,
    )


def _mark_stale(nodes: list[Node]) -> None:
    """Times are compared with the median, so that one wrong clock does not age the others."""
    moments = [epoch_seconds(node.time) for node in nodes]
    known = sorted(filter(None, moments))
    for node, its in zip(nodes, moments, strict=True):
        node.stale = its is not None and bool(known) and its < known[len(known) // 2] - HOUR


def _shared(nodes: list[Node], homeless: Sequence[Finding]) -> list[SharedFinding]:
    groups: dict[tuple[object, ...], tuple[Finding, set[str]]] = {}
    everywhere = [
        *homeless,
        *(finding for node in nodes for finding in node.findings if finding.ranks),
    ]
    causes_of_ranks = {finding.key: finding.id for finding in everywhere}
    for host, findings in [(None, homeless), *((node.host, node.findings) for node in nodes)]:
        ids = causes_of_ranks | {finding.key: finding.id for finding in findings}
        for found in findings:
            own = replace(
                found, caused_by=found.caused_by and ids.get(found.caused_by, found.caused_by)
            )
            first, hosts = groups.setdefault(_likeness(own), (own, set()))
            if host:
                hosts.add(host)
            first.facts = common_facts([first.facts, own.facts])
            if own.commands != first.commands:  # one node's GPU number would be wrong on the next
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
    return shared


def _likeness(found: Finding) -> tuple[object, ...]:
    """Findings are shown as one only where the first's words are true of all, figures aside."""
    weight = (found.severity, found.confidence, found.ignored)
    words = _FIGURES.sub("#", found.summary)
    part = None if names_a_process(found) else found.subject  # each node has other PIDs
    return (found.id, weight, found.action, found.caused_by, tuple(found.ranks), words, part)
