"""The rule about jobs that hold memory, and that nobody attends to."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.state import is_abandoned, is_idle, is_stopped
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.text.units import duration_text, list_text, plural, size_text


@Rule("job-abandoned", "warning", of_a_process=True, of_the_job=True, action="end-processes")
def job_abandoned(context: Context) -> Claims:
    """A stopped or orphaned job holds GPU memory.

    What was seen: Every process of a job on the GPU is stopped, as by Ctrl-Z. Or ranks, spawned
    workers or an inference engine have lost their launcher, and do nothing or wait in vain. Ranks
    whose torchrun has died count even while they train. A job under nohup, a daemon, an idle
    notebook and a stopped job in a batch scheduler are not abandoned. In `check` it is only a note.
    Why it matters: It keeps its memory for good, and the next job runs out.
    What to do: Resume it with `fg`, or run `gpudoctor fix --kill-abandoned`.
    When this is wrong: Its owner may have paused it on purpose. For how long it has been stopped
    cannot be told.
    Sources: proc(5); torchrun's and multiprocessing's source.
    """
    for job in filter(is_abandoned, context.evidence.jobs):
        if not (job.orphans or is_stopped(job)):  # rank-died speaks for a dead rank's survivors
            continue
        held = (
            f"{size_text(job.bytes) if job.bytes else 'memory'} on {plural('GPU', len(job.gpus))}"
        )
        pids = [one.pid for one in job.holders]
        names = f"{plural('PID', len(pids))} {list_text(pids)}"
        claim = Claim(
            f"The job has lost its launcher, and still holds {held} {list_text(job.gpus)}.",
            seen=[f"{names} did nothing for the {duration_text(job.looked)} of this look."],
            advice="To end it:",
            commands=["gpudoctor fix --kill-abandoned"],
            severity="warning" if context.request.jobs else "info",
            confidence="likely",
            facts={"pid": job.pid, "bytes": job.bytes},
            subject=job.label,
        )
        if is_stopped(job):
            claim.summary = f"The job is stopped, and still holds {held} {list_text(job.gpus)}."
            claim.seen = [f"{names}, started {duration_text(job.seconds)} ago."]
            claim.advice = "Resume it with `fg` in its shell, or with kill -CONT. To end it:"
        elif not is_idle(job):
            claim.seen = [f"{names} still used the CPU or the GPU, with no launcher to stop them."]
        yield claim
