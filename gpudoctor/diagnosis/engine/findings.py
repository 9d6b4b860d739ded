"""Claims to findings: merge those that are alike, and link each symptom to its cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import citations
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.engine.message_claims import guesses, place, with_messages
from gpudoctor.diagnosis.jobs.claims import is_during
from gpudoctor.diagnosis.messages import codes_of
from gpudoctor.diagnosis.rule import Claim, Rule
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.jobs import LiveJob
from gpudoctor.model.logs import Message
from gpudoctor.model.report import Facts, Finding, common_facts

T = TypeVar("T")
_RANK = {"error": 0, "warning": 1, "info": 2}


def find(context: Context) -> list[Finding]:
    findings = [one for rule in RULES.values() if not rule.last for one in _apply(rule, context)]
    guessed = guesses(context, findings)
    findings = [one for one in findings if not (one.id in guessed and one.confidence == "possible")]
    findings += [_merge(context, RULES[fault], [claim]) for fault, claim in guessed.items()]
    context.findings = _arranged(context, findings)
    late = [one for rule in RULES.values() if rule.last for one in _apply(rule, context)]
    return context.findings + _arranged(context, late)


def _arranged(context: Context, findings: list[Finding]) -> list[Finding]:
    """The weightiest first, each with a key of its own and followed by its symptoms."""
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

    unplaced = {finding.key for finding in findings if not finding.ranks}
    for finding in findings:
        finding.ignored = any(one.id in context.request.ignore for one in lineage(finding))
        finding.of_the_job = _is_the_jobs(lineage(finding)[0])
        if cause := causes[finding.key]:
            finding.caused_by = cause.key
            if cause.key in unplaced:  # a message says what went wrong, and the pairs say where
                cause.ranks = sorted({*cause.ranks, *finding.ranks})
    return sorted(findings, key=lambda finding: [findings.index(one) for one in lineage(finding)])


def _is_the_jobs(finding: Finding) -> bool:
    return RULES[finding.id].of_the_job or finding.action == "fix-job"


def _apply(rule: Rule, context: Context) -> list[Finding]:
    alike: dict[tuple[object, ...], list[Claim]] = defaultdict(list)
    for claim in with_messages(context, rule, list(rule.judge(context))):
        alike[claim.summary, claim.severity or rule.severity, claim.action, claim.subject].append(
            claim
        )
    return [_by_policy(context, _merge(context, rule, claims)) for claims in alike.values()]


def _by_policy(context: Context, finding: Finding) -> Finding:
    """A note on something old or harmless stays one, unless the fault is never more than that."""
    policy = context.request.policy
    wanted = policy.severity.get(finding.id) if policy else None
    is_a_note = finding.severity == "info" and RULES[finding.id].severity != "info"
    if wanted is None or wanted == "ignore" or is_a_note:
        return finding
    if wanted != finding.severity:
        finding.seen.append(f"The policy makes this {'an' if wanted == 'error' else 'a'} {wanted}.")
    finding.severity = wanted
    if wanted == "error":
        finding.confidence = "confirmed"  # which is what --lenient and the hooks go by
    return finding


def _merge(context: Context, rule: Rule, claims: list[Claim]) -> Finding:
    surest = min(claims, key=lambda c: ("confirmed", "likely", "possible").index(c.confidence))
    whole_node = any(not claim.gpus for claim in claims)
    gpus = [] if whole_node else _unique(gpu for claim in claims for gpu in claim.gpus)
    gpus = [gpu for gpu in gpus if gpu.index is not None or gpu.pci]  # a paste may name none
    gpus.sort(key=lambda gpu: (gpu.index is None, gpu.index, gpu.pci or ""))
    names = _unique(str(gpu.pci if gpu.index is None else gpu.index) for gpu in gpus)
    ranks = sorted({rank for claim in claims for rank in claim.ranks or _ranks_in(claim)})
    if context.evidence.job:
        names = [f"rank{ranks[0]}" if ranks else "ranks"]
    if rule.check and surest.subject:
        names = [surest.subject]
    # The check after a watched job judges its GPUs, whatever the job has printed.
    is_the_jobs = context.evidence.watch and surest.is_pasted and not gpus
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
        facts=common_facts([_facts_in(claim) | claim.facts for claim in claims]),
        ranks=ranks,
        subject=surest.subject or ("the job" if is_the_jobs else None),
    )


def _facts_in(claim: Claim) -> Facts:
    for citation in citations(claim.seen):
        source = citation.source
        if isinstance(source, Event) and source.code is not None:
            return {source.kind: source.code}
        if isinstance(source, Message):
            entry = CATALOG[source.kind]
            codes = {"cuda_error": entry.cuda, "nvml_error": entry.nvml}
            codes |= {f"{library}_error": code.number for library, code in codes_of(source)}
            return {"message": source.kind, **{name: code for name, code in codes.items() if code}}
    return {}


def _ranks_in(claim: Claim) -> list[int]:
    """A CUDA error is the fault of the rank that prints it. NCCL's are printed by the victims."""
    messages = (one.source for one in citations(claim.seen) if isinstance(one.source, Message))
    return [
        rank
        for one in messages
        if CATALOG[one.kind].cuda or one.kind == "too-large"
        for rank in one.ranks
    ]


def _cause(context: Context, symptom: Finding, findings: list[Finding]) -> Finding | None:
    rule, faults = RULES[symptom.id], RULES[symptom.id].caused_by
    from_a_job = context.evidence.text is not None or context.evidence.job is not None
    if from_a_job:
        faults += rule.follows
    jobs: dict[object, LiveJob] = {job.pid: job for job in context.evidence.jobs}
    for cause in (cause for fault in faults for cause in findings if cause.id == fault):
        weighty = _RANK[cause.severity] <= _RANK[symptom.severity]
        if job := jobs.get(symptom.facts.get("pid")):
            if cause.severity != "info" and _befell(job, cause):
                return cause
            if not any(line.quote for line in citations(cause.seen)):
                continue
        is_a_guess = cause.confidence == "possible" and (from_a_job or citations(cause.seen))
        if weighty and not is_a_guess and _reaches(cause, symptom):
            return cause
    return None


def _befell(job: LiveJob, cause: Finding) -> bool:
    """A fault of the machine, on the job's own GPUs and in its time."""
    events = [line.source for line in citations(cause.seen) if isinstance(line.source, Event)]
    on_its_gpus = not cause.gpus or any(gpu.index in job.gpus for gpu in cause.gpus)
    is_timely = not events or any(is_during(job, event.age) for event in events)
    return on_its_gpus and is_timely and RULES[cause.id].blames_gpus and cause.id != "gpu-occupied"


def _reaches(cause: Finding, symptom: Finding) -> bool:
    # Only CUDA as a whole suffers from another GPU's fault; a neighbour's ghost is its own.
    shared = RULES[cause.id].spreads and symptom.id in ("cuda-failed", "reset-required")
    return shared or not symptom.gpus or any(cause.concerns(gpu) for gpu in symptom.gpus)


def _unique(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
