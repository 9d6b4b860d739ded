"""The jobs that NVML does not list: those that wait, and those that have only a lease."""

from gpudoctor.collect.session import Session
from gpudoctor.diagnosis.occupancy.promises import clients_of
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.job_replies import JobList
from gpudoctor.model.jobs import Claimant
from gpudoctor.system.waiters import place_among, waiters
from gpudoctor.workers.remote import jobs_processes


def find_claimants(session: Session) -> list[Claimant]:
    found = _leased(session.evidence) + _waiting(session.evidence)
    if not found:
        return []
    named = JobList()
    naming = session.host.start(jobs_processes.identify, [one.pid for one in found if one.pid])
    if naming.wait(session.pool.within(2)):
        naming.read_into(named)
    by_pid = {job.pid: job for job in named.jobs}
    for one in found:
        if job := by_pid.get(one.pid or 0):
            one.name, one.user, one.seconds = job.name, job.user, one.seconds or job.seconds
            one.container, one.slurm_job = job.container, job.slurm_job
    return found


def _leased(evidence: Evidence) -> list[Claimant]:
    found: dict[int | None, Claimant] = {}
    for target in evidence.targets:
        usage = usage_of(evidence, target)
        has_unknown_users = usage.in_use and not any(job.name for job in usage.jobs)
        for lease in target.device.leases:
            has_come = any(clients_of(lease.pid, one) for one in evidence.targets)
            may_have_come = has_unknown_users or (usage.in_use and lease.pid is None)
            if not (has_come or may_have_come):
                claimant = found.setdefault(lease.pid, Claimant(lease.pid, [], lease.size))
                claimant.gpus = sorted({*claimant.gpus, target.gpu.index})
    return list(found.values())


def _waiting(evidence: Evidence) -> list[Claimant]:
    found, queue = [], waiters()
    for number, waiter in enumerate(queue):
        if gpus := {one.gpu.index for one in evidence.targets if one.device.uuid in waiter.uuids}:
            place = place_among(queue[:number], waiter.uuids)
            found.append(Claimant(waiter.pid, sorted(gpus), waiter.size, waiter.wanted, place))
            found[-1].seconds = round(waiter.seconds, 1)
    return found
