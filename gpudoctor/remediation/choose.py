"""Which repairs to plan."""

from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.plan import Plan
from gpudoctor.remediation.repair import Consent, Planning
from gpudoctor.remediation.repairs import REPAIRS
from gpudoctor.remediation.survey import HostState

Chosen = dict[str, tuple[int, ...]]  # by a repair's name, its GPUs if it takes any


def root_causes(report: Report) -> list[Finding]:
    return [found for found in report.findings if found.is_error and not found.caused_by]


def smallest_repairs(report: Report) -> Chosen:
    """What plain `fix` does. It repairs errors. Without any, it offers to refresh stale files."""
    if not root_causes(report):
        return {name: () for name, repair in REPAIRS.items() if repair.offered_for(report)}
    wanted = {}
    for name, repair in REPAIRS.items():
        # A fault that only stands from an earlier test may have gone, so it is not repaired.
        causes = [one for one in root_causes(report) if repair.cures(one) and not one.standing]
        gpus = {gpu.index for cause in causes for gpu in cause.gpus if gpu.index is not None}
        if gpus if repair.takes_gpus else causes:
            wanted[name] = tuple(sorted(gpus)) if repair.takes_gpus else ()
    return wanted


def make_plans(state: HostState, wanted: Chosen, consent: Consent) -> list[Plan]:
    plans: list[Plan] = []
    for name, repair in REPAIRS.items():
        if name in wanted:
            earlier = [step for plan in plans if plan.runs for step in plan.steps]
            for plan in repair.plan(Planning(state, consent, wanted[name], earlier)):
                plan.finish()
                plans.append(plan)
    return plans
