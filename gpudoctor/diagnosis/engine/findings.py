"""Claims to findings: merge those that are alike, and link each symptom to its cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.engine.message_claims import guess, guesses, place, with_quotes
from gpudoctor.diagnosis.rule import Claim, Rule
from gpudoctor.diagnosis.rules import RULES
from gpudoctor.model.report import Finding

T = TypeVar("T")
_RANK = {"error": 0, "warning": 1, "info": 2}


def find(context: Context) -> list[Finding]:
    findings = [finding for rule in RULES.values() for finding in _apply(rule, context)]
    message, suspects = guesses(context, findings)
    if message:
        findings = [f for f in findings if not (f.id in suspects and f.confidence == "possible")]
        findings += [_merge(RULES[fault], [guess(RULES[fault], message)]) for fault in suspects]
    findings.sort(key=lambda finding: (_RANK[finding.severity], place(context, finding.seen)))
    repeats: Counter[str] = Counter()
    for finding in findings:
        repeats[finding.key] += 1
        if repeats[finding.key] > 1:
            finding.key += f"#{repeats[finding.key]}"
    causes = {finding.key: _cause(context, finding, findings) for finding in findings}

    def lineage(finding: Finding) -> list[Finding]:
        cause = causes[finding.key]
        return [*lineage(cause), finding] if cause else [finding]

    for finding in findings:
        *earlier, _ = line = lineage(finding)
        finding.caused_by = earlier[-1].key if earlier else None
        finding.ignored = any(one.id in context.request.ignore for one in line)
    return sorted(findings, key=lambda finding: [findings.index(one) for one in lineage(finding)])


def _apply(rule: Rule, context: Context) -> list[Finding]:
    alike: dict[tuple[object, ...], list[Claim]] = defaultdict(list)
    claims = list(rule.judge(context))
    for claim in with_quotes(context, rule, claims) if context.evidence.text else claims:
        alike[claim.summary, claim.severity or rule.severity, claim.action].append(claim)
    return [_merge(rule, claims) for claims in alike.values()]


def _merge(rule: Rule, claims: list[Claim]) -> Finding:
    surest = min(claims, key=lambda c: ("confirmed", "likely", "possible").index(c.confidence))
    whole_node = any(not claim.gpus for claim in claims)
    gpus = [] if whole_node else _unique(gpu for claim in claims for gpu in claim.gpus)
    gpus = [gpu for gpu in gpus if gpu.index is not None or gpu.pci]  # a paste may name none
    gpus.sort(key=lambda gpu: (gpu.index is None, gpu.index, gpu.pci or ""))
    names = _unique(str(gpu.pci if gpu.index is None else gpu.index) for gpu in gpus)
    return Finding(
        key=f"{rule.id}/{','.join(names)}" if names else rule.id,
        id=rule.id,
        severity=surest.severity or rule.severity,
        confidence=surest.confidence,
        gpus=gpus,
        summary=surest.summary,
        seen=_unique(line for claim in claims for line in claim.seen),
        action=surest.action,
        advice=surest.advice,
        commands=_unique(command for claim in claims for command in claim.commands),
        caused_by=None,
        ignored=False,
    )


def _cause(context: Context, symptom: Finding, findings: list[Finding]) -> Finding | None:
    rule, from_logs = RULES[symptom.id], context.evidence.text is not None
    for fault in rule.caused_by + rule.follows * from_logs:
        for cause in findings:
            weighty = _RANK[cause.severity] <= _RANK[symptom.severity]
            weighty &= not (from_logs and cause.confidence == "possible")
            if cause.id == fault and weighty and _reaches(cause, symptom):
                return cause
    return None


def _reaches(cause: Finding, symptom: Finding) -> bool:
    # Only CUDA as a whole suffers from another GPU's fault; a neighbour's ghost is its own.
    shared = RULES[cause.id].spreads and symptom.id in ("cuda-failed", "reset-required")
    return shared or not symptom.gpus or any(cause.concerns(gpu) for gpu in symptom.gpus)


def _unique(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
