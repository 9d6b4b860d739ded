"""What a look at the jobs comes to, beside its findings."""

from collections.abc import Iterator

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.state import is_idle, is_undecided, state_of
from gpudoctor.model.jobs import Job
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import NotChecked
from gpudoctor.text.units import duration_text


def job_rows(context: Context) -> list[Job]:
    return [
        Job(
            pids=[one.pid for one in job.members if one.state != "X"],
            name=job.name,
            user=job.user,
            gpus=job.gpus,
            bytes=job.bytes,
            seconds=job.seconds,
            state=state_of(job),
            container=job.container,
            slurm_job=job.slurm_job,
            notebook=job.notebook,
        )
        for job in context.evidence.jobs
    ]


def job_gaps(context: Context) -> Iterator[NotChecked]:
    jobs = context.evidence.jobs
    for target, usage in context.usages.items():
        if isinstance(target.device.clients, Unavailable) and got(target.gpu.answered):
            yield NotChecked(f"the jobs on {target.label}", target.device.clients.why, True)
        elif not jobs and any(client.job and client.state == "live" for client in usage.jobs):
            yield NotChecked(f"the jobs on {target.label}", "they could not be looked up", True)
    for job in jobs:
        if job.no_ras and not is_idle(job):
            yield NotChecked(f"the ranks of PID {job.pid}", job.no_ras)
        if job.no_line:
            yield NotChecked("the line of Python", job.no_line)
        if is_undecided(job):
            why = f"it was looked at for only {duration_text(job.looked)}"
            yield NotChecked(f"whether PID {job.pid} is hung", why, True)
