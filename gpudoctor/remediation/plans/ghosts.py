"""--kill-ghosts"""

from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.model.units import list_text, size_text
from gpudoctor.model.usage import ghost_keepers, usage_of
from gpudoctor.remediation.plans.holders import end_step, untouchable
from gpudoctor.remediation.plans.model import Repair, Survey


def plan_ghosts(report: Report, survey: Survey) -> list[Repair]:
    """One repair for each haunted device, so that doubt about one does not hold up the others."""
    evidence = report.evidence
    haunted = [target for target in evidence.targets if usage_of(evidence, target).ghostly]
    if haunted:
        return [_plan(report, target, survey) for target in haunted]
    repair = Repair("ghosts", "Free ghost memory")
    if any(got(target.device.clients) is not None for target in evidence.targets):
        repair.notes.append("No memory is held for a dead process.")
    else:
        repair.refusals.append("No GPU's process list could be read.")
    return [repair]


def is_shown_clear(report: Report, index: int | None) -> bool:
    """Whether that GPU could be read, and has no ghost."""
    targets = [target for target in report.evidence.targets if target.gpu.index == index]
    return bool(targets) and all(
        got(target.device.clients) is not None and not usage_of(report.evidence, target).ghostly
        for target in targets
    )


def _plan(report: Report, target: Target, survey: Survey) -> Repair:
    held = usage_of(report.evidence, target).ghost_bytes
    amount = f"{size_text(held)} of" if held else "the"
    repair = Repair("ghosts", f"Free {amount} ghost memory on {target.label}", target.gpu.index)
    certain, doubtful = ghost_keepers(report.evidence, target)
    doubtful += [holder for holder in certain if holder.pid in survey.own_ancestors]
    certain = [holder for holder in certain if holder not in doubtful]
    repair.notes = [f"Kept by {holder.whereabouts}." for holder in certain]
    repair.steps = [end_step(holder) for holder in certain]
    repair.refusals = list(filter(None, map(untouchable, certain)))
    names = list_text((holder.whereabouts for holder in doubtful), most=64)
    doubt = f"{names} may hold it, but may also serve a live job."
    if doubtful and certain:  # the verification shows whether those were enough
        repair.notes.append(f"{doubt} Not ended.")
    elif doubtful:
        repair.refusals.append(f"{doubt} None is ended: find out whose they are.")
    elif not certain and not survey.saw_all_holders and report.evidence.host.root:
        repair.refusals.append("No process is shown to hold it, and not all could be searched.")
    elif not certain and not survey.saw_all_holders:
        repair.refusals.append("Its holder is not one of your processes. Run this as root.")
    elif not certain:
        repair.refusals.append("No process is shown to hold it. Only a reset or a reboot frees it.")
    return repair
