"""What a rule is, and what it says when it fires."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from gpudoctor.diagnosis.citation import citations
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.logs import Message
from gpudoctor.model.record import record
from gpudoctor.model.report import Action, Confidence, Facts, GpuRef, Severity

HEADINGS = ("What was seen", "Why it matters", "What to do", "When this is wrong", "Sources")


@record
class Claim:
    """Claims of one rule with the same summary and weight become one finding."""

    summary: str
    gpus: list[GpuRef] = field(default_factory=list)
    _: KW_ONLY
    action: Action
    seen: list[str] = field(default_factory=list)
    advice: str = ""
    commands: list[str] = field(default_factory=list)
    severity: Severity | None = None  # the rule's own, unless this case differs
    confidence: Confidence = "confirmed"
    facts: Facts = field(default_factory=dict)  # those of the first line that it cites are added
    ranks: list[int] = field(default_factory=list)
    subject: str | None = None

    @property
    def is_pasted(self) -> bool:
        return any(citation.quote for citation in citations(self.seen))


class Remedy(NamedTuple):
    """The next step after one kind of message."""

    action: Action
    advice: str = ""  # the page's own, if this is empty
    command: str = ""
    summary: str = ""  # the catalogue's or the page's, if this is empty


Remedies = Mapping[str, Remedy | Callable[[Context, Message], Remedy]]

Claims = Iterator[Claim]
Judge = Callable[[Context], Claims]
Names = tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    id: str
    judge: Judge
    severity: Severity
    reads: Names
    consults: Names
    caused_by: Names
    follows: Names
    spreads: bool
    blames_gpus: bool
    of_the_job: bool
    action: Action
    remedies: Remedies
    check: str | None
    last: bool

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
        declared = self.remedies.get(message.kind, Remedy(self.action))
        remedy = declared if isinstance(declared, Remedy) else declared(context, message)
        usual = self.sections.get("What to do", f"See {self.id} in docs/faults.md.")
        return remedy._replace(advice=remedy.advice or usual)


def rule(
    id: str,
    severity: Severity = "error",
    *,
    reads: Names = (),
    consults: Names = (),
    caused_by: Names = (),
    follows: Names = (),
    spreads: bool = False,
    blames_gpus: bool = True,
    of_the_job: bool = False,
    action: Action = "fix-setup",
    remedies: Remedies | None = None,
    check: str | None = None,
    last: bool = False,
) -> Callable[[Judge], Rule]:
    """Declare a rule. Its docstring, under the fixed headings, is the fault's reference page.

    reads: readings that it needs, such as "gpu.ecc"; a missing one is listed as not checked.
    consults: readings that only sharpen it. The tests refuse a read that is in neither.
    caused_by: the faults of which this one is a symptom when both concern the same GPU.
    follows: further such faults, in a job's output, where one error sets off the next.
    spreads: on one GPU, this fault can be the cause of symptoms on the others.
    blames_gpus: a finding about the whole node also counts against each GPU.
    of_the_job: the job's code, software or layout is at fault, so no GPU and no host is. That is
        also so of any finding whose action is fix-job.
    action, remedies: the next step where only a message shows the fault, and for some kinds.
        A function fits the step to the setting.
    check: the node's own check that its errors and warnings fail.
    last: it judges the other rules' findings too.
    """
    return lambda judge: Rule(
        id,
        judge,
        severity,
        reads,
        consults,
        caused_by,
        follows,
        spreads,
        blames_gpus and not of_the_job,
        of_the_job,
        action,
        remedies or {},
        check,
        last,
    )
