"""The jobs, as rows and sentences that any format can use."""

from gpudoctor.model.jobs import Claimant, Job
from gpudoctor.model.report import Report
from gpudoctor.report.watched import Table, per_cent
from gpudoctor.text.units import count_text, duration_text, ordinal_text, size_text

_LONGEST_NAME = 22


def headline(report: Report) -> str:
    return count_text(len(report.jobs), "job") if report.jobs else "no job seen"


def table(report: Report) -> Table:
    headers = ["PID", "User", "Job", "In", "GPUs", "Memory", "Load", "Age", "State"]
    ranks = [len(job.ranks) for job in report.evidence.jobs] + [0] * len(report.evidence.claimants)
    rows = [
        [
            str(job.pids[0]) if job.pids else "?",
            job.user,
            _cut(job.name) + (f" x{count}" if count > 1 else ""),
            f"Slurm {job.slurm_job}" if job.slurm_job else job.container or "",
            _spans(job.gpus),
            _memory(job),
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


def _memory(job: Job) -> str:
    if job.bytes:
        return size_text(job.bytes)
    return "none" if job.state in ("waiting", "leased") else "?"


def _spans(numbers: list[int]) -> str:
    is_a_run = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if is_a_run else ",".join(map(str, numbers))


def sentences(report: Report) -> list[str]:
    said = list(map(_claim_text, report.evidence.claimants))
    if any(job.notebook and job.state == "idle" for job in report.jobs):
        said.append(
            "To free an idle notebook's memory, shut its kernel down or type exit() in it. To keep "
            "its other variables, `del` the large ones, and type "
            "`import gc, torch; gc.collect(); torch.cuda.empty_cache()`."
        )
    return said


def _claim_text(job: Claimant) -> str:
    who = f"PID {job.pid}" if job.pid else "A job in another container"
    if job.place:
        room = f" with {size_text(job.size)} free" if job.size else ""
        place, what = ordinal_text(job.place), count_text(job.wanted, "GPU")
        return f"{who} is {place} in the queue, for {what}{room}."
    promise = f" for {size_text(job.size)}" if job.size else ""
    return f"{who} has a lease{promise}, and no process on a GPU at present."
