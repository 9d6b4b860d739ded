"""The result of a check. Its JSON form is a public contract."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from gpudoctor.model.codec import encode
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.jobs import Job
from gpudoctor.model.record import record
from gpudoctor.model.request import Level, Request
from gpudoctor.model.watch import Watched

SCHEMA_VERSION = 1
THE_JOB = "the job"  # a finding's subject, where no process is known

Verdict = Literal["healthy", "degraded", "unhealthy", "unknown", "untested"]
WORST_FIRST: tuple[Verdict, ...] = ("unhealthy", "unknown", "degraded", "untested", "healthy")
NO_ERROR: tuple[Verdict, ...] = ("healthy", "untested", "degraded")
Outcome = Literal["passed", "failed", "skipped", "unknown"]
OUTCOMES_WORST_FIRST: tuple[Outcome, ...] = ("failed", "unknown", "passed", "skipped")
Severity = Literal["error", "warning", "info"]
Confidence = Literal["confirmed", "likely", "possible"]
Facts = dict[str, str | int | float]
Action = Literal[
    "none",
    "fix-job",
    "fix-setup",
    "end-processes",
    "reload-uvm",
    "restart-container",
    "reset-gpu",
    "reboot",
    "inspect-hardware",
]


@dataclass(frozen=True)
class GpuRef:
    index: int | None
    uuid: str | None
    pci: str | None
    mig_uuid: str | None

    def overlaps(self, other: "GpuRef") -> bool:
        same_gpu = (self.index is not None and self.index == other.index) or (
            self.pci is not None and self.pci == other.pci
        )
        instances = {self.mig_uuid, other.mig_uuid} - {None}
        return same_gpu and len(instances) < 2


@record
class Finding:
    key: str
    id: str
    severity: Severity
    confidence: Confidence
    gpus: list[GpuRef]
    summary: str
    seen: list[str]
    action: Action
    advice: str
    commands: list[str]
    caused_by: str | None
    ignored: bool
    facts: Facts = field(default_factory=dict)
    ranks: list[int] = field(default_factory=list)  # those at fault, not their victims
    subject: str | None = None  # what it is about, where that is no GPU
    of_the_job: bool = False  # its code, software or rank layout is at fault, and not the machine
    # The next two are not saved. Judging a report's evidence again gives them back.
    from_the_kernel: bool = field(default=False, compare=False)  # it quotes the kernel's log
    is_beyond_testing: bool = field(default=False, compare=False)  # so nothing could confirm it
    standing: bool = False  # an earlier test showed it, and has not passed since

    @property
    def is_error(self) -> bool:
        """Whether it makes the verdict unhealthy."""
        return self.severity == "error" and not self.ignored

    def fails(self, request: Request) -> bool:
        """Whether it fails a check or a gate that has these options."""
        if request.lenient:
            return self.is_error and self.confidence == "confirmed"
        return self.is_error or (request.strict and self.severity == "warning" and not self.ignored)

    def concerns(self, gpu: GpuRef) -> bool:
        if self.gpus:
            return any(gpu.overlaps(own) for own in self.gpus)
        return self.subject is None  # the whole node


@record
class NotChecked:
    what: str
    why: str
    essential: bool = False
    is_obvious: bool = field(default=False, compare=False)  # so the table leaves it out; not saved

    def __str__(self) -> str:
        return f"{self.what} ({self.why})"


@record
class MigReport:
    uuid: str | None
    name: str | None
    verdict: Verdict
    checks: dict[str, Outcome]
    verified_bytes: int
    figures: dict[str, float] = field(default_factory=dict)
    untested: bool = False


@record
class GpuReport:
    index: int
    uuid: str | None
    pci: str | None
    name: str | None
    verdict: Verdict
    checks: dict[str, Outcome]
    verified_bytes: int
    mig: list[MigReport]
    figures: dict[str, float] = field(default_factory=dict)
    minor: int | None = None  # the N of /dev/nvidiaN
    vbios: str | None = None
    serial: str | None = None
    part_number: str | None = None
    slot: int | None = None
    lifetime_errors: dict[str, int] = field(default_factory=dict)
    untested: bool = False  # a test that was asked for did not run, whatever else was found


@record
class Report:
    schema_version: int
    version: str
    time: str
    host: str
    level: Level
    verdict: Verdict
    gpus: list[GpuReport]
    findings: list[Finding]
    not_checked: list[NotChecked]
    evidence: Evidence = field(repr=False)
    driver: str | None = None
    watch: Watched | None = None
    checks: dict[str, Outcome] = field(default_factory=dict)  # the node's own
    jobs: list[Job] = field(default_factory=list)  # from `gpudoctor jobs`

    @property
    def exit_code(self) -> int:
        """What `gpudoctor check` exits with, under the options that were given."""
        request = self.evidence.request
        untested = [part.untested for gpu in self.gpus for part in gpu.mig]
        untested += [gpu.untested for gpu in self.gpus if not gpu.mig]
        unproved = proves_too_little(sum(untested), len(untested), self.level, request)
        return exit_code(self.verdict, self.findings, request, unproved)

    @property
    def causes(self) -> list[Finding]:
        """The errors and warnings that are no symptom and are not ignored, the weightiest first."""
        found = (
            f for f in self.findings if f.severity != "info" and not (f.ignored or f.caused_by)
        )
        return sorted(found, key=lambda f: (not f.is_error, f.confidence != "confirmed"))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        document: dict[str, Any] = encode(self)
        return document


def proves_too_little(untested: int, devices: int, level: str, request: Request) -> bool:
    """Whether that many untested devices fail a check. They stop a job only under --strict."""
    if request.strict or request.needs_room:
        return request.strict and untested > 0
    return untested > 0 and (untested >= devices or level in ("full", "stress"))


def exit_code(
    verdict: Verdict, findings: Iterable[Finding], request: Request, unproved: bool = False
) -> int:
    if request.lenient:
        return int(any(finding.fails(request) for finding in findings))
    if verdict == "unhealthy" or (verdict == "degraded" and request.strict):
        return 1
    return 3 if verdict == "unknown" or unproved else 0


def worst(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


def verdict_of(findings: Iterable[Finding], unsure: bool, untested: bool = False) -> Verdict:
    severities = {finding.severity for finding in findings if not finding.ignored}
    if "error" in severities:
        return "unhealthy"
    if unsure:
        return "unknown"
    if "warning" in severities:
        return "degraded"
    return "untested" if untested else "healthy"


def machine_verdict(findings: Iterable[Finding], untested: bool = False) -> Verdict:
    """What the findings say of the machine. A fault of the job does not count against it."""
    return verdict_of((found for found in findings if not found.of_the_job), False, untested)


def common_facts(several: list[Facts]) -> Facts:
    first, *others = several
    return {
        name: value
        for name, value in first.items()
        if all(one.get(name) == value for one in others)
    }
