"""Which repairs to plan."""

from dataclasses import replace

from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.plans.ghosts import plan_ghosts
from gpudoctor.remediation.plans.model import EndProcess, Repair, Survey, Wishes
from gpudoctor.remediation.plans.reset import plan_reset
from gpudoctor.remediation.plans.sleep import plan_sleep
from gpudoctor.remediation.plans.uvm import plan_nodes, plan_reload


def root_causes(report: Report) -> list[Finding]:
    return [found for found in report.findings if found.is_error and not found.caused_by]


def smallest_repairs(report: Report, wishes: Wishes) -> Wishes:
    """What plain `fix` does. A warning earns a suggestion, never a repair."""
    causes = root_causes(report)
    resets = {
        gpu.index
        for cause in causes
        if cause.action == "reset-gpu"
        for gpu in cause.gpus
        if gpu.index is not None
    }
    return replace(
        wishes,
        kill_ghosts=any((c.id, c.action) == ("ghost-memory", "end-processes") for c in causes),
        reset_uvm=any(cause.action == "reload-uvm" for cause in causes),
        repair_nodes=any(cause.id == "uvm-node-broken" for cause in causes),
        reset_gpus=tuple(sorted(resets)),
    )


def make_plan(report: Report, survey: Survey, wishes: Wishes) -> list[Repair]:
    plan = plan_ghosts(report, survey) if wishes.kill_ghosts else []
    steps = [step for repair in plan if repair.runs for step in repair.steps]
    ended = {step.pid for step in steps if isinstance(step, EndProcess)}
    plan += [plan_reset(report, index, survey, wishes, ended) for index in wishes.reset_gpus]
    if wishes.reset_uvm:
        plan.append(plan_reload(report, survey, wishes, ended))
    elif wishes.repair_nodes:
        plan.append(plan_nodes(report, survey))
    if wishes.survive_sleep:
        plan.append(plan_sleep(report, survey))
    for repair in plan:
        repair.refusals = list(dict.fromkeys(repair.refusals))
    return plan
