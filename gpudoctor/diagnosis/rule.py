"""What a rule is, and what it says when it fires."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field

from gpudoctor.diagnosis.context import Context
from gpudoctor.model.report import Action, Confidence, GpuRef, Severity

HEADINGS = ("What was seen", "Why it matters", "What to do", "When this is wrong", "Sources")


@dataclass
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


Claims = Iterator[Claim]
Judge = Callable[[Context], Claims]


@dataclass(frozen=True)
class Rule:
    id: str
    judge: Judge
    severity: Severity
    reads: tuple[str, ...]
    caused_by: tuple[str, ...]
    follows: tuple[str, ...]
    spreads: bool
    blames_gpus: bool

    @property
    def title(self) -> str:
        return (inspect.getdoc(self.judge) or "").partition("\n")[0]

    @property
    def sections(self) -> dict[str, str]:
        text = inspect.getdoc(self.judge) or ""
        parts = re.split(rf"^({'|'.join(HEADINGS)}):", text, flags=re.M)
        bodies = (" ".join(body.split()) for body in parts[2::2])
        return dict(zip(parts[1::2], bodies, strict=True))


def rule(
    id: str,
    severity: Severity = "error",
    *,
    reads: str = "",
    caused_by: str = "",
    follows: str = "",
    spreads: bool = False,
    blames_gpus: bool = True,
) -> Callable[[Judge], Rule]:
    """Declare a rule. Its docstring, under the fixed headings, is the fault's reference page.

    reads: readings such as `gpu.ecc`; any that is unavailable is listed as not checked.
    caused_by: the faults of which this one is a symptom when both concern the same GPU.
    follows: further such faults, in a job's log, where one error sets off the next.
    spreads: on one GPU, this fault can be the cause of symptoms on the others.
    blames_gpus: a finding about the whole node also counts against each GPU.
    """
    inputs, causes, earlier = (tuple(names.split()) for names in (reads, caused_by, follows))
    return lambda judge: Rule(id, judge, severity, inputs, causes, earlier, spreads, blames_gpus)
