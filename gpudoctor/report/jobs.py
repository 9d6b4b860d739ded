"""The jobs, as rows and sentences that any format can use."""

from gpudoctor.model.jobs import Job
from gpudoctor.model.report import Report
from gpudoctor.report.watched import Table, per_cent
from gpudoctor.text.units import count_text, duration_text, size_text

_LONGEST_NAME = 22


def headline(report: Report) -> str:
    return count_text(len(report.jobs), "job") if report.jobs else "no job seen"


def table(report: Report) -> Table:
    headers = ["PID", "User", "Job", "In", "GPUs", "Memory", "Load", "Age", "State"]
    ranks = [len(job.ranks) for job in report.evidence.jobs]
    rows = [
        [
            str(job.pids[0]) if job.pids else "?",
            job.user,
            _cut(job.name) + (f" x{count}" if count > 1 else ""),
            f"Slurm {job.slurm_job}" if job.slurm_job else job.container or "",
            _spans(job.gpus),
            size_text(job.bytes) if job.bytes else "?",
            "" if job.utilisation is None else per_cent(job.utilisation),
            duration_text(job.seconds),
            job.state,
        ]
        for job, count in zip(report.jobs, ranks, strict=False)
    ]
    for column in (headers.index("Load"), headers.index("In")):
        if not any(row[column] for row in rows):
            for row in (headers, *rows):
                del row[column]
    return headers, rows


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _spans(numbers: list[int]) -> str:
    is_a_run = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if is_a_run else ",".join(map(str, numbers))


def sentences(jobs: list[Job]) -> list[str]:
    if not any(job.notebook and job.state == "idle" for job in jobs):
        return []
    return [
        "To free an idle notebook's memory, shut its kernel down or type exit() in it. To keep "
        "its other variables, `del` the large ones, and type "
        "`import gc, torch; gc.collect(); torch.cuda.empty_cache()`."
    ]
