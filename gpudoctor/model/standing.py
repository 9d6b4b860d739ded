"""What earlier tests on this node showed, as it is kept in a file and enters the evidence."""

from dataclasses import field

from gpudoctor.model.record import record
from gpudoctor.model.request import Level


@record
class FailedTest:
    fault: str
    summary: str
    action: str
    time: str
    checks: list[str]  # those that must pass again, or the figure that must be measured again
    level: Level = "quick"
    duration: float = 0.0  # of the load, at the stress level
    swept: bool = False  # it was found in all the free memory, so a small test cannot clear it
    mig_uuid: str | None = None


@record
class GpuRecord:
    uuid: str
    failed: list[FailedTest] = field(default_factory=list)  # and not passed since
    passed_at: str | None = None
    speeds: dict[str, float] = field(default_factory=dict)  # each as it was last measured


@record
class EarlierTests:
    gpus: list[GpuRecord] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # with reading or writing a file
    needs_root: bool = False  # to clear a failed test, since this user cannot write its file
