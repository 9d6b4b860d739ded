"""--kill-ghosts"""

from gpudoctor.criteria.ghosts import ghost_keepers
from gpudoctor.criteria.occupancy import usage_of
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation.holders import end_step, untouchable
from gpudoctor.remediation.plan import HostState, Plan
from gpudoctor.text.units import list_text, size_text


def plan_ghosts(report: Report, state: HostState) -> list[Plan]:
    """One repair for each haunted device, so that doubt about one does not hold up the others."""
    evidence = report.evidence
    haunted = [target for target in evidence.targets if usage_of(evidence, target).ghostly]
    if haunted:
        return [_plan(report, target, state) for target in haunted]
    plan = Plan("ghosts", "Free ghost memory")
    if any(got(target.device.clients) is not None for target in evidence.targets):
        plan.notes.append("No memory is held for a dead process.")
    else:
        plan.refusals.append("No GPU's process list could be read.")
    return [plan]


def is_shown_clear(report: Report, index: int | None) -> bool:
    """Whether that GPU could be read, and has no ghost."""
    targets = [target for target in report.evidence.targets if target.gpu.index == index]
    return bool(targets) and all(
        got(target.device.clients) is not None and not usage_of(report.evidence, target).ghostly
        for target in targets
    )


def _plan(report: Report, target: Target, state: HostState) -> Plan:
    held = usage_of(report.evidence, target).ghost_bytes
    amount = f"{size_text(held)} of" if held else "the"
    plan = Plan("ghosts", f"Free {amount} ghost memory on {target.label}", target.gpu.index)
    certain, doubtful = ghost_keepers(report.evidence, target)
    doubtful += [holder for holder in certain if holder.pid in state.own_ancestors]
    certain = [holder for holder in certain if holder not in doubtful]
    plan.notes = [f"Kept by {holder.whereabouts}." for holder in certain]
    plan.steps = [end_step(holder) for holder in certain]
    plan.refusals = list(filter(None, map(untouchable, certain)))
    names = list_text((holder.whereabouts for holder in doubtful), most=64)
    doubt = f"{names} may hold it, but may also serve a live job."
    if doubtful and certain:  # the verification shows whether those were enough
        plan.notes.append(f"{doubt} Not ended.")
    elif doubtful:
        plan.refusals.append(f"{doubt} None is ended: find out whose they are.")
    elif not certain and not state.saw_all_holders and report.evidence.host.root:
        plan.refusals.append("No process is shown to hold it, and not all could be searched.")
    elif not certain and not state.saw_all_holders:
        plan.refusals.append("Its holder is not one of your processes. Run this as root.")
    elif not certain:
        plan.refusals.append("No process is shown to hold it. Only a reset or a reboot frees it.")
    return plan
