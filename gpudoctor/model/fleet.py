"""The report on many nodes. Its JSON form is a public contract."""

from dataclasses import field

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.record import record
from gpudoctor.model.report import Finding, NotChecked, Verdict, exit_code, proves_too_little
from gpudoctor.model.request import Request


@record
class NodeGpu:
    """Its keys are those of a GPU in a node's own report."""

    index: int | None
    uuid: str | None
    serial: str | None
    verdict: Verdict
    figures: dict[str, float]


@record
class Node:
    host: str
    verdict: Verdict
    time: str | None = None
    version: str | None = None
    findings: list[Finding] = field(default_factory=list)
    reason: str | None = None  # why it is unknown
    stale: bool = False
    gpu_name: str | None = None
    gpu_count: int = 0
    driver: str | None = None
    vbios: str | None = None
    memory_rate: float | None = None  # of its slowest GPU
    level: str | None = None
    untested: int = 0  # GPUs that were only looked at, or did not get all their tests
    figures: dict[str, float] = field(default_factory=dict)  # the worst of its GPUs', for each
    gpus: list[NodeGpu] = field(default_factory=list)


@record
class SharedFinding(Finding):
    """One fault, wherever it was found. The words are those of its first node."""

    hosts: str = ""
    host_count: int = 0


@record
class Oddity:
    hosts: str
    what: str
    value: str
    usual: str


@record
class Collective:
    backend: str
    ranks: int
    joined: int
    passed: bool
    seconds: float | None  # the slowest rank's best all-reduce
    bytes: int
    hosts: int = 0
    bus_rate: float | None = None  # at the full level, like the next
    large_bytes: int = 0


@record
class RankCheck:
    rank: int
    node: Node


@record
class JobRecord:
    """All that a report of `--distributed` is made from."""

    evidence: Evidence
    checks: list[RankCheck]


@record
class FleetReport:
    schema_version: int
    version: str
    time: str
    verdict: Verdict
    nodes: list[Node]
    findings: list[SharedFinding]
    odd: list[Oddity]
    healthy: str
    exclude: str
    not_checked: list[NotChecked] = field(default_factory=list)
    collective: Collective | None = None
    evidence: JobRecord | None = None

    def exit_code(self, request: Request) -> int:
        """As `check` would exit on the worst node."""
        unproved = any(
            proves_too_little(node.untested, node.gpu_count, node.level, request)
            for node in self.nodes
            if node.level and node.level != "passive"
        )
        return exit_code(self.verdict, self.findings, request, unproved)
