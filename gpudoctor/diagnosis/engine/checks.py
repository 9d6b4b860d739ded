"""The subjects' checks, gathered for a device, a GPU and the node."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.subject import Checks
from gpudoctor.diagnosis.subjects import RULES, SUBJECTS
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.report import OUTCOMES_WORST_FIRST, Outcome


def device_checks(context: Context, target: Target) -> Checks:
    checks: Checks = {}
    for subject in SUBJECTS:
        checks |= subject.device_checks(context, target)
    return checks


def gpu_checks(context: Context, gpu: Gpu) -> Checks:
    checks: Checks = {}
    for subject in SUBJECTS:
        checks |= subject.gpu_checks(context, gpu)
    return checks


def worst_of(several: list[Checks]) -> Checks:
    worst: Checks = {}
    for checks in several:
        for name, result in checks.items():
            both = (worst.get(name, result), result)
            worst[name] = min(both, key=lambda one: OUTCOMES_WORST_FIRST.index(one.outcome))
    return worst


def node_checks(context: Context) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for subject in SUBJECTS:
        outcomes |= subject.node_checks(context)
    for finding in context.findings:
        if finding.severity != "info" and (check := RULES[finding.id].check):
            outcomes[check] = "failed"
    return outcomes
