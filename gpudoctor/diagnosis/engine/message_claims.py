"""Tying a rule's claims to the lines behind them, and speaking for it where only a message can."""

from collections.abc import Iterable

from gpudoctor.catalog.kernel_events import address_in
from gpudoctor.catalog.messages import CATALOG, VAGUE
from gpudoctor.diagnosis.citation import Citation, citations, cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.environment import decider_for
from gpudoctor.diagnosis.messages import code_meanings, is_decided, showing, suspects_of
from gpudoctor.diagnosis.rule import Claim, Rule
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.diagnosis.weight import Gravity
from gpudoctor.model.logs import Message
from gpudoctor.model.report import Finding
from gpudoctor.text.quote import Quote

_MOST_QUOTES = 3
_WENT_ON = "The job went on after this, so it is no error. If you miss what it skipped:"
_IF_IT_RETURNS = "Nothing shows the fault now. If it returns:"


def with_messages(context: Context, rule: Rule, claims: list[Claim]) -> list[Claim]:
    for claim in claims:
        if claim.advice or claim.commands:  # the rest is only background
            claim.seen += _pasted_readings(context, rule, claim)
    for message in showing(context, rule.id):
        if any(one.source is message for claim in claims for one in citations(claim.seen)):
            continue
        own = _claim(context, rule, message)
        host = next((claim for claim in claims if _can_join(rule, own, claim)), None)
        if host is None:
            claims.append(own)
        elif not any(one.quote == message.quote for one in citations(host.seen)):
            host.seen += own.seen
    for claim in claims:
        _as_a_symptom(context, claim)
    return claims


def _can_join(rule: Rule, own: Claim, other: Claim) -> bool:
    if own.gpus and other.subject:
        return False
    if not own.gpus and not own.is_pasted:  # an Xid's further lines name no GPU
        return True
    same_gpus = own.gpus == other.gpus or not (own.gpus and other.gpus)
    return same_gpus and own.severity == (other.severity or rule.severity)


def _claim(context: Context, rule: Rule, message: Message) -> Claim:
    entry, remedy = CATALOG[message.kind], rule.remedy(context, message)
    direct, address = entry.fault == rule.id, address_in(message.facts.get("pci", ""))
    severity, confidence = _gravity(context, message)
    claim = Claim(
        remedy.summary or (entry.meaning if direct and entry.meaning else rule.title),
        [context.ref_at(address)] if address else [],
        action=remedy.action,
        seen=[cite(message)],
        advice=remedy.advice,
        commands=[remedy.command] if remedy.command else [],
        severity=severity,
        confidence=confidence if direct else "likely",
    )
    if message.age is not None and severity != "error":
        claim.action, claim.advice = "none", f"{_IF_IT_RETURNS} {claim.advice}"
    elif message.survived:
        claim.action, claim.advice = "none", f"{_WENT_ON} {claim.advice}"
    return claim


def _as_a_symptom(context: Context, claim: Claim) -> None:
    """A claim that rests only on symptoms is not confirmed, and gets the command that decides."""
    sources = [line.source for line in citations(claim.seen)]
    entries = [CATALOG[one.kind] for one in sources if isinstance(one, Message)]
    if not entries or len(entries) < len(sources) or not all(one.is_a_symptom for one in entries):
        return
    if claim.confidence == "confirmed":
        claim.confidence = "likely"
    if not claim.commands and claim.is_pasted:
        decider = decider_for(context, entries[0], entries[0].faults)
        lead = decider.lead or "Other faults print this too. To rule them out:"
        claim.advice, claim.commands = f"{claim.advice} {lead}", [decider.command]


def _gravity(context: Context, message: Message) -> Gravity:
    gravity = context.gravity(message)
    assert gravity  # the context keeps no message that weighs nothing
    return gravity


def _pasted_readings(context: Context, rule: Rule, claim: Claim) -> list[Citation]:
    """The lines behind the readings that the rule declares."""
    names = ["answered", *(path.partition(".")[2] for path in rule.reads)]
    quotes: list[Quote] = []
    for gpu in context.gpus:
        if not claim.gpus or any(ref(gpu) == one or ref(gpu).overlaps(one) for one in claim.gpus):
            quotes += [quote for name in names for quote in gpu.quotes.get(name, ())]
    return list(map(cite, dict.fromkeys(quotes)))[:_MOST_QUOTES]


def guesses(context: Context, findings: list[Finding]) -> dict[str, Claim]:
    """For the first message that could mean several faults, a claim for each of them."""
    open_ended = [
        message
        for message in context.messages
        if suspects_of(context, message) and not is_decided(context, message)
    ]
    named = {finding.id for finding in findings if finding.severity != "info"}
    if any(finding.is_error for finding in findings):
        hints = {(cause,) for fault in named for cause in RULES[fault].hints}
        open_ended = [one for one in open_ended if suspects_of(context, one) in hints]
    if not open_ended:
        return {}

    def urgency(message: Message) -> tuple[object, ...]:
        is_error = _gravity(context, message).severity == "error"
        return not is_error, message.kind in VAGUE, place(context, [cite(message)])

    message = min(open_ended, key=urgency)
    suspects = [fault for fault in suspects_of(context, message) if fault not in named]
    return {fault: _guess(context, RULES[fault], message) for fault in suspects}


def _guess(context: Context, rule: Rule, message: Message) -> Claim:
    decider = decider_for(context, CATALOG[message.kind], suspects_of(context, message))
    claim = Claim(
        rule.title,
        action="none",
        seen=[cite(message), *code_meanings(message)],
        advice=decider.lead or "The text cannot decide. On that machine, this will:",
        commands=[decider.command],
        severity=_gravity(context, message).severity,
        confidence="possible",
    )
    if message.age is not None:  # a check has had its own look, so a guess does not fail it
        claim.severity = "warning" if claim.severity == "error" else claim.severity
        claim.advice, claim.commands = "The lines around it may say more:", ["sudo dmesg"]
    return claim


def place(context: Context, seen: Iterable[str]) -> tuple[int, int]:
    """The file and line of the earliest quote."""
    sources = context.evidence.text.sources if context.evidence.text else []
    quotes = (citation.quote for citation in citations(seen))
    places = (
        (sources.index(one.source), one.line) for one in quotes if one and one.source in sources
    )
    return min(places, default=(len(sources), 0))
