"""What a subject offers to the engine: its rules, its gaps and its checks."""

from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Rule
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.report import Outcome, Report


class Gap(NamedTuple):
    """Something that was not checked."""

    what: str
    why: str
    essential: bool = False  # the verdict cannot stand without it
    target: Target | None = None
    is_obvious: bool = False  # a part that the GPU lacks, or a test that nobody asked for


class CheckResult(NamedTuple):
    outcome: Outcome
    why: str = ""  # for skipped and unknown
    was_due: bool = False  # it was asked for, and skipped because others have the device
    runs_the_job: bool = False  # a fault in the job's own software can fail it
    is_shared: bool = False  # the devices take it together, so all fail when one does


Gaps = Iterator[Gap]
Checks = dict[str, CheckResult]


class Subject(NamedTuple):
    title: str
    topics: list[ModuleType]  # the modules that declare its rules
    gaps: Callable[[Context], Iterable[Gap]] = lambda _: ()  # of a look at a machine
    log_gaps: Callable[[Context], Iterable[Gap]] = lambda _: ()  # of logs and pastes
    node_checks: Callable[[Context], dict[str, Outcome]] = lambda _: {}
    gpu_checks: Callable[[Context, Gpu], Checks] = lambda *_: {}
    device_checks: Callable[[Context, Target], Checks] = lambda *_: {}  # a GPU or a MIG instance
    describe: Callable[[Context, Report], None] = lambda *_: None  # fills in its part of a report

    @property
    def rules(self) -> list[Rule]:
        values = (value for topic in self.topics for value in vars(topic).values())
        return [value for value in values if isinstance(value, Rule)]


def judged(failed: bool, incomplete: str | None = None) -> CheckResult:
    if failed:
        return CheckResult("failed")
    return CheckResult("unknown", incomplete) if incomplete else CheckResult("passed")
