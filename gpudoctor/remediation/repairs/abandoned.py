"""--kill-abandoned"""

from gpudoctor.diagnosis.jobs.state import is_abandoned, is_stopped
from gpudoctor.model.host import Holder
from gpudoctor.model.jobs import LiveJob
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation.holders import end_step, untouchable
from gpudoctor.remediation.plan import EndProcess, Plan
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.text.units import list_text, size_text


class KillAbandoned(Repair):
    name, order = "kill-abandoned", 5
    help = "End stopped and orphaned jobs, each confirmed by its name or by --stop."

    def plan(self, planning: Planning) -> list[Plan]:
        evidence, named = planning.state.report.evidence, planning.consent.stop
        plan = Plan(self.name, "End abandoned jobs")
        ancestors = planning.state.own_ancestors
        jobs = [
            job
            for job in evidence.jobs
            if is_abandoned(job) and not any(one.pid in ancestors for one in job.members)
        ]
        for job in jobs:
            _add(plan, job, planning)
        if spared := named - {one.pid for job in jobs for one in job.members}:
            plan.notes.append(
                f"Of no abandoned job, and so left alone: PID {list_text(sorted(spared))}."
            )
        if not any(got(target.device.clients) is not None for target in evidence.targets):
            plan.refusals.append("No GPU's process list could be read.")
        elif not jobs:
            plan.notes.append("No job is abandoned.")
        return [plan]

    def proof(self, plan: Plan, before: Report, after: Report) -> str | None:
        ended = {step.pid for step in plan.steps if isinstance(step, EndProcess)}
        changes = []
        for was, now in zip(before.evidence.targets, after.evidence.targets, strict=False):
            if ended.isdisjoint(client.pid for client in got(was.device.clients) or []):
                continue
            old, new, left = got(was.device.memory), got(now.device.memory), got(now.device.clients)
            if not (old and new) or left is None or any(client.pid in ended for client in left):
                return None
            if new.used >= old.used:
                return None
            sizes = f"had {size_text(old.used)} in use, and now has {size_text(new.used)}"
            changes.append(f"{was.label} {sizes}")
        return f"The memory came back: {'; '.join(changes)}." if changes else None


def _add(plan: Plan, job: LiveJob, planning: Planning) -> None:
    consent = planning.consent
    is_named = any(one.pid in consent.stop for one in job.members)
    lost = "its launcher" if job.orphans else "a rank"
    state = "is stopped" if is_stopped(job) else f"has lost {lost}"
    note = f"{job.label} {state}, and holds {size_text(job.bytes)}."
    if consent.stop and not is_named:
        plan.notes.append(f"{note} It was not named, and is left alone.")
        return
    plan.notes.append(note)
    stuck = {holder.pid for holder in planning.state.holders if holder.stuck}
    for member in job.members:
        # A parent that still runs may be doing other work, and sees its child end.
        if member.state != "X" and (member.serves or member.state == "T" or job.orphans):
            holder = Holder(member.pid, member.name, job.user, member.started)
            holder.stuck = member.pid in stuck
            plan.steps.append(end_step(holder))
            plan.refusals += filter(None, [untouchable(holder)])
    if consent.can_confirm and not is_named:
        plan.unconfirmed.append(Holder(job.pid, job.name, job.user, container=job.container))
    elif not is_named:
        plan.refusals.append(f"{job.label} may still be wanted. To end it, add --stop {job.pid}.")
