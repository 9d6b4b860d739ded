"""The node's own checks. Each rests on the host's readings that name it."""

from collections import defaultdict

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.diagnosis.citation import citations
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rules import RULES
from gpudoctor.model.codec import fields_of
from gpudoctor.model.host import Host
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.report import OUTCOMES_WORST_FIRST, Finding, Outcome


def node_checks(context: Context, findings: list[Finding]) -> dict[str, Outcome]:
    failed = {name for one in findings if one.severity != "info" for name in _checks_failed_by(one)}
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    for name, item in fields_of(Host).items():
        if check := item.metadata.get("check"):
            outcomes[check].append("failed" if check in failed else _outcome(context.host, name))
    return {
        check: min(several, key=OUTCOMES_WORST_FIRST.index) for check, several in outcomes.items()
    }


def _checks_failed_by(finding: Finding) -> set[str | None]:
    sources = (citation.source for citation in citations(finding.seen))
    from_the_kernel = any(
        isinstance(source, Event) or (isinstance(source, Message) and source.age is not None)
        for source in sources
    )
    return {RULES[finding.id].check, "kernel-log" if from_the_kernel else None}


def _outcome(host: Host, name: str) -> Outcome:
    value = getattr(host, name)
    if isinstance(value, Unavailable):
        return "skipped" if value.unavailable in ("unsupported", "not-collected") else "unknown"
    only_pasted = name == "kernel_log" and value and all(line.quote for line in value)
    return "skipped" if only_pasted else "passed"
