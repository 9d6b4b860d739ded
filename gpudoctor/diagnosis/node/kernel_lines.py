"""Claims from the kernel's lines about the node's parts."""

from gpudoctor.catalog.kernel_events import Event, NodeKind
from gpudoctor.catalog.weights import Weight
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.diagnosis.weight import State, weigh


def latest(context: Context, *kinds: NodeKind) -> list[Event]:
    """The latest event of each of these kinds, for each part."""
    return list({(one.part, one.kind): one for one in context.node_events(*kinds)}.values())


def from_line(
    event: Event, subject: str, summary: str, advice: str, weight: Weight, state: State = "untested"
) -> Claims:
    if gravity := weigh(weight, event.age, state):
        yield Claim(
            summary,
            action="inspect-hardware" if gravity.severity != "info" else "none",
            seen=[cite(event)],
            advice=advice,
            severity=gravity.severity,
            confidence=gravity.confidence,
            subject=subject,
        )
