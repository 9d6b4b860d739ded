"""Claims to findings: merge those that are alike, and link each symptom to its cause."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gpudoctor.diagnosis.citation import citations, quotes_a_file, quotes_the_kernel
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.engine.message_claims import guesses, place, with_messages
from gpudoctor.diagnosis.engine.standing_claims import standing_claims
from gpudoctor.diagnosis.messages import facts_in, ranks_in
from gpudoctor.diagnosis.rule import Claim, Rule
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.report import THE_JOB, Finding, GpuRef, common_facts

_RANK = {"error": 0, "warning": 1, "info": 2}


class _Merged(NamedTuple):
    finding: Finding
    claim: Claim  # the surest of those that it was made from


def find(context: Context) -> None:
    """Fill in the context's findings."""
    found = [one for rule in RULES.values() if not rule.last for one in _apply(rule, context)]
    for fault, guess in guesses(context, [one.finding for one in found]).items():
        found = [one for one in found if not _is_a_guess_at(fault, one.finding)]
        found.append(_merge(context, RULES[fault], [guess]))
    context.findings = _arranged(context, found)
    late = [one for rule in RULES.values() if rule.last for one in _apply(rule, context)]
    context.findings += _arranged(context, late)


def _is_a_guess_at(fault: str, finding: Finding) -> bool:
    return finding.id == fault and finding.confidence == "possible"


def _apply(rule: Rule, context: Context) -> list[_Merged]:
    alike = defaultdict(list)
    fresh = with_messages(context, rule, list(rule.judge(context)))
    for claim in [*fresh, *standing_claims(context, rule, fresh)]:
        severity, action = claim.severity or rule.severity, claim.action or rule.action
        alike[claim.summary, severity, action, claim.subject, claim.standing].append(claim)
    found = [_merge(context, rule, claims) for claims in alike.values()]
    for one in found:
        _set_the_sites_severity(context, one.finding)
    return found


def _set_the_sites_severity(context: Context, finding: Finding) -> None:
    """The policy does not raise a mere note on an old or harmless case of a graver fault."""
    policy = context.request.policy
    wanted = policy.severity.get(finding.id) if policy else None
    is_a_note = finding.severity == "info" and RULES[finding.id].severity != "info"
    if wanted is None or wanted == "ignore" or is_a_note:
        return
    if wanted != finding.severity:
        finding.seen.append(f"The policy makes this {'an' if wanted == 'error' else 'a'} {wanted}.")
    finding.severity = wanted
    if wanted == "error":
        finding.confidence = "confirmed"  # which is what --lenient and the hooks go by


def _merge(context: Context, rule: Rule, claims: list[Claim]) -> _Merged:
    surest = min(claims, key=lambda c: ("confirmed", "likely", "possible").index(c.confidence))
    seen = list(dict.fromkeys(line for claim in claims for line in claim.seen))
    finding = Finding(
        key=rule.id,
        id=rule.id,
        severity=surest.severity or rule.severity,
        confidence=surest.confidence,
        gpus=_gpus_of(claims),
        summary=surest.summary,
        seen=seen,
        action=surest.action or rule.action,
        advice=surest.advice,
        commands=list(dict.fromkeys(command for claim in claims for command in claim.commands)),
        caused_by=None,
        ignored=False,
        facts=common_facts([facts_in(claim.seen) | claim.facts for claim in claims]),
        ranks=sorted({rank for claim in claims for rank in claim.ranks or ranks_in(claim.seen)}),
        subject=surest.subject,
        standing=surest.standing,
        from_the_kernel=quotes_the_kernel(seen),
        is_beyond_testing=all(claim.is_beyond_testing for claim in claims),
    )
    if where := _where(context, rule, finding):
        finding.key += f"/{where}"
    # What a watched job has printed counts against no GPU, since a check follows and judges them.
    if context.evidence.watch and surest.is_pasted and not (finding.gpus or finding.subject):
        finding.subject = THE_JOB
    return _Merged(finding, surest)


def _gpus_of(claims: list[Claim]) -> list[GpuRef]:
    if not all(claim.gpus for claim in claims):  # one is about the whole node
        return []
    gpus = dict.fromkeys(gpu for claim in claims for gpu in claim.gpus)
    named = (gpu for gpu in gpus if gpu.index is not None or gpu.pci)  # a paste may name none
    return sorted(named, key=lambda gpu: (gpu.index is None, gpu.index, gpu.pci or ""))


def _where(context: Context, rule: Rule, finding: Finding) -> str:
    """The part of a key that tells two findings of one fault apart."""
    if rule.check and finding.subject:
        return finding.subject
    if context.evidence.job:
        return f"rank{finding.ranks[0]}" if finding.ranks else "ranks"
    names = (str(gpu.pci if gpu.index is None else gpu.index) for gpu in finding.gpus)
    return ",".join(dict.fromkeys(names))


def _arranged(context: Context, found: list[_Merged]) -> list[Finding]:
    """The weightiest first, each with a key of its own and followed by its symptoms."""
    found.sort(key=lambda one: (_RANK[one.finding.severity], place(context, one.finding.seen)))
    findings, repeats = [one.finding for one in found], Counter[str]()
    for finding in findings:
        repeats[finding.key] += 1
        if repeats[finding.key] > 1:
            finding.key += f"#{repeats[finding.key]}"
    causes = {one.finding.key: _cause(context, one, findings) for one in found}

    def lineage(finding: Finding) -> list[Finding]:
        cause = causes[finding.key]
        return [*lineage(cause), finding] if cause else [finding]

    without_ranks = {finding.key for finding in findings if not finding.ranks}
    for finding in findings:
        root = lineage(finding)[0]
        finding.ignored = any(one.id in context.request.ignore for one in lineage(finding))
        finding.of_the_job = RULES[root.id].of_the_job or root.action == "fix-job"
        if cause := causes[finding.key]:
            finding.caused_by = cause.key
            if cause.key in without_ranks:  # its symptom may know which ranks it hit
                cause.ranks = sorted({*cause.ranks, *finding.ranks})
    return sorted(findings, key=lambda finding: [findings.index(one) for one in lineage(finding)])


def _cause(context: Context, symptom: _Merged, findings: list[Finding]) -> Finding | None:
    rule = RULES[symptom.finding.id]
    faults = rule.caused_by + rule.follows if context.has_job_output else rule.caused_by
    candidates = (cause for fault in faults for cause in findings if cause.id == fault)
    return next((cause for cause in candidates if _explains(context, cause, symptom)), None)


def _explains(context: Context, cause: Finding, merged: _Merged) -> bool:
    symptom, rule = merged.finding, RULES[cause.id]
    if was_hit_by := merged.claim.was_hit_by:
        if cause.severity != "info" and rule.blames_gpus and was_hit_by(cause):
            return True
        if not quotes_a_file(cause.seen):
            return False
    is_a_guess = cause.confidence == "possible" and (
        context.has_job_output or citations(cause.seen)
    )
    if is_a_guess or _RANK[cause.severity] > _RANK[symptom.severity]:
        return False
    if rule.spreads and RULES[symptom.id].suffers_from_neighbours:
        return True
    return not symptom.gpus or any(cause.concerns(gpu) for gpu in symptom.gpus)
