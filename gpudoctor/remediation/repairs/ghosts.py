"""--kill-ghosts"""

from gpudoctor.diagnosis.occupancy.ghosts import ghost_keepers
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.holders import end_step, untouchable
from gpudoctor.remediation.plan import Plan
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import list_text, size_text


class KillGhosts(Repair):
    name, order = "kill-ghosts", 10
    help = "End what holds a dead process's GPU memory."

    def cures(self, cause: Finding) -> bool:
        return (cause.id, cause.action) == ("ghost-memory", "end-processes")

    def plan(self, planning: Planning) -> list[Plan]:
        """One for each device with a ghost, so that doubt about one does not hold up the others."""
        evidence = planning.state.report.evidence
        haunted = [target for target in evidence.targets if usage_of(evidence, target).ghostly]
        if haunted:
            return [_plan(target, planning.state) for target in haunted]
        plan = Plan(self.name, "Free ghost memory")
        if any(got(target.device.clients) is not None for target in evidence.targets):
            plan.notes.append("No memory is held for a dead process.")
        else:
            plan.refusals.append("No GPU's process list could be read.")
        return [plan]

    def is_needless(self, plan: Plan, look: Report) -> bool:
        """Whether that GPU could be read, and has no ghost."""
        targets = [target for target in look.evidence.targets if target.gpu.index == plan.gpu]
        readable = all(got(target.device.clients) is not None for target in targets)
        return (
            bool(targets)
            and readable
            and not any(usage_of(look.evidence, one).ghostly for one in targets)
        )

    def proof(self, plan: Plan, before: Report, after: Report) -> str | None:
        was, now = _used(before, plan.gpu), _used(after, plan.gpu)
        if was is None or now is None or not self.is_needless(plan, after):
            return None
        change = f"had {size_text(was)} in use, and now has {size_text(now)}"
        return f"The memory came back: GPU {plan.gpu} {change}."


def _used(report: Report, index: int | None) -> int | None:
    memories = [got(one.device.memory) for one in report.evidence.targets if one.gpu.index == index]
    return None if None in memories else sum(memory.used for memory in memories if memory)


def _plan(target: Target, state: HostState) -> Plan:
    evidence = state.report.evidence
    held = usage_of(evidence, target).ghost_bytes
    amount = f"{size_text(held)} of" if held else "the"
    plan = Plan(KillGhosts.name, f"Free {amount} ghost memory on {target.label}", target.gpu.index)
    keepers = ghost_keepers(evidence, target)
    our_own = [holder for holder in keepers.certain if holder.pid in state.own_ancestors]
    to_end = [holder for holder in keepers.certain if holder not in our_own]
    for holder in to_end:
        plan.notes.append(f"Kept by {holder.whereabouts}.")
        plan.steps.append(end_step(holder))
        if reason := untouchable(holder):
            plan.refusals.append(reason)
    if doubtful := keepers.doubtful + our_own:
        names = list_text((holder.whereabouts for holder in doubtful), most=64)
        doubt = f"{names} may hold it, but may also serve a live job."
        if to_end:  # the verification shows whether those were enough
            plan.notes.append(f"{doubt} Not ended.")
        else:
            plan.refusals.append(f"{doubt} None is ended: find out whose they are.")
    elif not to_end:
        plan.refusals.append(_why_no_keeper(state))
    return plan


def _why_no_keeper(state: HostState) -> str:
    if state.saw_all_holders:
        return "No process is shown to hold it. Only a reset or a reboot frees it."
    if state.report.evidence.host.root:
        return "No process is shown to hold it, and not all could be searched."
    return "Its holder is not one of your processes. Run this as root."
