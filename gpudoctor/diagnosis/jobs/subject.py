"""The rules about jobs, their rows in a report, and what could not be told of them."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs import host_memory, job_failure, ranks, schedulers, starved
from gpudoctor.diagnosis.jobs.endings import job_ending, killed_a_job
from gpudoctor.diagnosis.jobs.state import is_undecided, state_of, utilisation_of
from gpudoctor.diagnosis.jobs.watch import watch_figures, watch_gaps
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.jobs import Claimant, Job, LiveJob
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import Report
from gpudoctor.text.units import duration_text


def _describe(context: Context, report: Report) -> None:
    if watch := context.evidence.watch:
        report.watch = watch_figures(watch, context.findings)
        if watch.nan_loss:
            report.watch.nan_loss = job_failure.nan_loss_text(context, watch.figures)
    if context.request.jobs:
        report.jobs = list(map(_row, context.evidence.jobs))
        report.jobs += map(_claimants_row, context.evidence.claimants)


def _row(job: LiveJob) -> Job:
    return Job(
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
        utilisation=utilisation_of(job),
    )


def _claimants_row(job: Claimant) -> Job:
    return Job(
        pids=[job.pid] if job.pid else [],
        name=job.name,
        user=job.user,
        gpus=job.gpus,
        bytes=0,
        seconds=job.seconds,
        state="waiting" if job.place else "leased",
        container=job.container,
        slurm_job=job.slurm_job,
        place=job.place,
    )


def _gaps(context: Context) -> Gaps:
    jobs = context.evidence.jobs
    if watch := context.evidence.watch:
        yield from watch_gaps(context, watch)
    if not context.request.jobs:
        return
    for target, usage in context.usages.items():
        if isinstance(target.device.clients, Unavailable) and got(target.gpu.answered):
            yield Gap(f"the jobs on {target.label}", target.device.clients.why, True)
        elif not jobs and any(client.job and client.state == "live" for client in usage.jobs):
            yield Gap(f"the jobs on {target.label}", "they could not be looked up", True)
    for job in jobs:
        if job.no_ras:
            yield Gap(f"the ranks of PID {job.pid}", job.no_ras)
        if job.no_line:
            yield Gap("the line of Python", job.no_line)
        if all(one.cores is None for one in job.members):
            yield Gap(f"whether PID {job.pid} is at work", "there was time for only one sample")
        if is_undecided(job):
            why = f"it was looked at for only {duration_text(job.looked)}"
            yield Gap(f"whether PID {job.pid} is hung", why, True)


def _log_gaps(context: Context) -> Gaps:
    """A job that failed for no known reason must not be called healthy or untested."""
    text = context.evidence.text
    if context.evidence.watch or any(one.severity == "error" for one in context.findings):
        return
    if context.ending("bug", "cancelled"):
        yield Gap("whether the GPUs work", "the job ended before it could show that", True)
    elif job_ending(context):
        yield Gap("why the job failed", "no known message explains it", True)
    elif any(not one.survived for one in context.messages_of("nccl-warning")):
        yield Gap("NCCL's warning", "it is not a known one, and the job is not seen to go on", True)
    elif killed_a_job(context):
        yield Gap("whether the GPUs work", "the kernel ended what may have been a job", True)
    elif text and text.complaint:
        yield Gap("whether a complaint matters", str(text.complaint))
    elif text and (last := text.last_line):
        yield Gap("how the job ended", f"the log has no sign of that, and stops at {last}")


JOBS = Subject(
    "Jobs",
    [ranks, starved, host_memory, job_failure, schedulers],
    gaps=_gaps,
    log_gaps=_log_gaps,
    describe=_describe,
)
