"""What a rule is, and what it says when it fires."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from gpudoctor.diagnosis.citation import quotes_a_file
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.logs import Message
from gpudoctor.model.record import record
from gpudoctor.model.report import Action, Confidence, Facts, Finding, GpuRef, Severity

HEADINGS = ("What was seen", "Why it matters", "What to do", "When this is wrong", "Sources")


@record
class Claim:
    """Claims of one rule with the same summary and weight become one finding."""

    summary: str
    gpus: list[GpuRef] = field(default_factory=list)
    _: KW_ONLY
    action: Action | None = None  # like the severity, the rule's own unless this case differs
    seen: list[str] = field(default_factory=list)
    advice: str = ""
    commands: list[str] = field(default_factory=list)
    severity: Severity | None = None
    confidence: Confidence = "confirmed"
    facts: Facts = field(default_factory=dict)  # those of the first line that it cites are added
    ranks: list[int] = field(default_factory=list)
    subject: str | None = None
    is_beyond_testing: bool = False  # as in a Finding, like the next
    standing: bool = False
    # For a claim about a running job: whether a fault of the machine has reached that job.
    was_hit_by: Callable[[Finding], bool] | None = None

    @property
    def is_pasted(self) -> bool:
        return quotes_a_file(self.seen)


class Remedy(NamedTuple):
    """The next step after one kind of message."""

    advice: str = ""  # the page's own, if this is empty
    command: str = ""
    summary: str = ""  # the catalogue's or the page's, if this is empty
    action: Action | None = None


Remedies = Mapping[str, Remedy | Callable[[Context, Message], Remedy]]

Claims = Iterator[Claim]
Judge = Callable[[Context], Claims]
Names = tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    """A judge's docstring, under the fixed headings, is its fault's reference page."""

    id: str
    severity: Severity = "error"
    _: KW_ONLY
    judge: Judge = lambda _: iter(())
    # The readings that it needs, such as "gpu.ecc". One that is missing is listed as not checked.
    reads: Names = ()
    # Those that only sharpen it. The tests refuse a reading that is in neither list.
    consults: Names = ()
    # The GPU's readings of which one must be there before the fault can be called gone. By
    # default, any of those in `reads` will do.
    cleared_by: Names = ()
    caused_by: Names = ()  # the faults of which it is a symptom, where both concern the same GPU
    follows: Names = ()  # more such faults, in a job's output, where one error sets off the next
    hints: Names = ()  # the causes that are worth naming beside it on a mere suspicion
    spreads: bool = False  # it can harm the other GPUs too
    suffers_from_neighbours: bool = False  # a fault that spreads can cause it
    blames_gpus: bool = True  # a finding about the whole node also counts against each GPU
    # The job's code, software or layout is at fault, so no GPU and no host is. The same holds for
    # any finding whose action is fix-job.
    of_the_job: bool = False
    of_a_process: bool = False  # its subject is a running job, and no part of the machine
    action: Action = "fix-setup"  # the usual next step
    remedies: Remedies = field(default_factory=dict)  # the step after some kinds of message
    check: str | None = None  # the node's own check that its errors and warnings fail
    last: bool = False  # it judges the other rules' findings too

    def __call__(self, judge: Judge) -> "Rule":
        """`@Rule(...)` declares the function below it as the rule's judge."""
        own = tuple(path.partition(".")[2] for path in self.reads if not path.startswith("host."))
        blames_gpus = self.blames_gpus and not self.of_the_job
        return replace(
            self, judge=judge, cleared_by=self.cleared_by or own, blames_gpus=blames_gpus
        )

    @property
    def title(self) -> str:
        return (inspect.getdoc(self.judge) or self.id).partition("\n")[0]

    @property
    def sections(self) -> dict[str, str]:
        """Empty under `python -OO`, which drops docstrings."""
        text = inspect.getdoc(self.judge) or ""
        parts = re.split(rf"^({'|'.join(HEADINGS)}):", text, flags=re.M)
        bodies = (" ".join(body.split()) for body in parts[2::2])
        return dict(zip(parts[1::2], bodies, strict=True))

    def remedy(self, context: Context, message: Message) -> Remedy:
        declared = self.remedies.get(message.kind, Remedy())
        remedy = declared if isinstance(declared, Remedy) else declared(context, message)
        usual = self.sections.get("What to do", f"See {self.id} in docs/faults.md.")
        return remedy._replace(advice=remedy.advice or usual)
