"""Tying a rule's claims to the lines of a log, and speaking for it where only a log can."""

import re
from collections.abc import Iterable

from gpudoctor.catalog.kernel_events import pci_address
from gpudoctor.catalog.messages import CATALOG, VAGUE
from gpudoctor.diagnosis.analysis.messages import is_decided, showing, suspects_of
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Rule
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.logs import Message
from gpudoctor.model.report import Action, Finding, GpuRef

_MOST_QUOTES = 3
_ACTIONS: dict[str, Action] = {
    **dict.fromkeys(("ghost-memory", "gpu-occupied", "exclusive-mode-busy"), "end-processes"),
    "container-no-gpu": "restart-container",
}


def with_quotes(context: Context, rule: Rule, claims: list[Claim]) -> list[Claim]:
    for claim in claims:
        if claim.advice or claim.commands:  # the rest is only background
            claim.seen += _lines_behind(context, rule, claim)
    for message in showing(context, rule.id):
        if any(str(message) in claim.seen for claim in claims):
            continue
        own = _claim(context, rule, message)
        alike = [c for c in claims if not (own.gpus and c.gpus) or own.gpus == c.gpus]
        weighty = [c for c in alike if (c.severity or rule.severity) == own.severity]
        if weighty and not any(line.startswith(str(message.quote)) for line in weighty[0].seen):
            weighty[0].seen += own.seen
        elif not weighty:
            claims.append(own)
    return claims


def guesses(context: Context, findings: list[Finding]) -> tuple[Message | None, list[str]]:
    """Where nothing is decided: the first message that has several meanings, and those."""
    named = {finding.id for finding in findings if finding.severity != "info"}
    open_ended = [
        m for m in context.messages if suspects_of(context, m) and not is_decided(context, m)
    ]
    if not open_ended or not (context.evidence.text and context.evidence.text.recognised):
        return None, []
    message = min(
        open_ended,
        key=lambda m: (
            CATALOG[m.kind].severity != "error",
            m.kind in VAGUE,
            place(context, [str(m)]),
        ),
    )
    suspects = suspects_of(context, message)
    if any(finding.is_error for finding in findings):
        # ACS is harmless by itself, but the likeliest cause of a hang.
        hang = "nccl-timeout" in named and not named & {"nccl-p2p-broken"}
        hints = [m for m in open_ended if suspects_of(context, m) == ["nccl-p2p-broken"] and hang]
        return (hints[0], ["nccl-p2p-broken"]) if hints else (None, [])
    return (
        (None, []) if named >= set(suspects) else (message, [s for s in suspects if s not in named])
    )


def guess(rule: Rule, message: Message) -> Claim:
    entry = CATALOG[message.kind]
    command = entry.command or "gpudoctor check"
    how = "Set this before the job, and explain its new log:" if "export" in command else ""
    return Claim(
        rule.title,
        action="none",
        seen=[str(message)],
        advice=entry.advice or how or "The text cannot decide. On that machine, this will:",
        commands=[command],
        severity=entry.severity,
        confidence="possible",
    )


def place(context: Context, seen: Iterable[str]) -> tuple[int, int]:
    """The file and line of the earliest quote."""
    sources = context.evidence.text.sources if context.evidence.text else []
    places = (
        (number, int(match[1]))
        for line in seen
        for number, source in enumerate(sources)
        if (match := re.match(rf"{re.escape(f'{source}:' if source else 'Line ')}(\d+): ", line))
    )
    return min(places, default=(len(sources), 0))


def _claim(context: Context, rule: Rule, message: Message) -> Claim:
    entry, address = CATALOG[message.kind], message.facts.get("pci", "")
    direct = entry.fault == rule.id
    valid = re.fullmatch(r"[0-9a-f]{4,8}(:[0-9a-f]{2}){2}(\.0)?", address)
    return Claim(
        entry.summary if direct and entry.summary else rule.title,
        [context.ref_at(pci_address(address))] if valid else [],
        action=entry.action if direct else _ACTIONS.get(rule.id, "fix-setup"),
        seen=[str(message)],
        advice=entry.advice if direct and entry.advice else rule.sections["What to do"],
        commands=[entry.command] if direct and entry.command else [],
        severity=entry.severity,
        confidence="confirmed" if direct else "likely",
    )


def _lines_behind(context: Context, rule: Rule, claim: Claim) -> list[str]:
    """The pasted lines of the readings that the rule declares."""
    names = ["answered", *(path.partition(".")[2] for path in rule.reads)]
    gpus = [
        gpu for gpu in context.gpus if not claim.gpus or any(_is(gpu, one) for one in claim.gpus)
    ]
    quotes = (quote for gpu in gpus for name in names for quote in gpu.quotes.get(name, ()))
    return list(map(str, dict.fromkeys(quotes)))[:_MOST_QUOTES]


def _is(gpu: Gpu, named: GpuRef) -> bool:
    return ref(gpu) == named or ref(gpu).overlaps(named)
