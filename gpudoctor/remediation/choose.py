"""Which repairs to plan."""

from dataclasses import replace

from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.plan import EndProcess, FixOptions, HostState, Plan
from gpudoctor.remediation.repairs.ghosts import plan_ghosts
from gpudoctor.remediation.repairs.reset import plan_reset
from gpudoctor.remediation.repairs.sleep import plan_sleep
from gpudoctor.remediation.repairs.uvm import plan_nodes, plan_reload


def root_causes(report: Report) -> list[Finding]:
    return [found for found in report.findings if found.is_error and not found.caused_by]


def smallest_repairs(report: Report, options: FixOptions) -> FixOptions:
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
        options,
        kill_ghosts=any((c.id, c.action) == ("ghost-memory", "end-processes") for c in causes),
        reset_uvm=any(cause.action == "reload-uvm" for cause in causes),
        repair_nodes=any(cause.id == "uvm-node-broken" for cause in causes),
        reset_gpus=tuple(sorted(resets)),
    )


def make_plans(report: Report, state: HostState, options: FixOptions) -> list[Plan]:
    plans = plan_ghosts(report, state) if options.kill_ghosts else []
    steps = [step for plan in plans if plan.runs for step in plan.steps]
    ended = {step.pid for step in steps if isinstance(step, EndProcess)}
    plans += [plan_reset(report, index, state, options, ended) for index in options.reset_gpus]
    if options.reset_uvm:
        plans.append(plan_reload(report, state, options, ended))
    elif options.repair_nodes:
        plans.append(plan_nodes(report, state))
    if options.survive_sleep:
        plans.append(plan_sleep(report, state))
    for plan in plans:
        plan.refusals = list(dict.fromkeys(plan.refusals))
    return plans
