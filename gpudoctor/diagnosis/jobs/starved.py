"""The rule about a training job that leaves its GPU idle."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.state import is_abandoned, trouble_of
from gpudoctor.diagnosis.occupancy.allocations import TRACE
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.jobs import LiveJob
from gpudoctor.text.units import count_text, duration_text

_AT_WORK, _WAITING = 0.7, 0.5  # of a core


@Rule("gpu-starved", "warning", of_a_process=True, of_the_job=True, action="fix-job")
def gpu_starved(context: Context) -> Claims:
    """A training job leaves its GPU idle most of the time.

    What was seen: In `jobs` or `watch`, the job makes one backward pass after another, and between
    them its GPU is busy under 30% of the time. Start-up, compiling, a pause of over 30 s, an idle
    notebook and a server do not count. Nor does a small model that is slowed only by its launches.
    Why it matters: The job could run several times as fast on the same GPU.
    What to do: Give the DataLoader more workers, or take the named line out of each step.
    When this is wrong: A job may need the CPU by its nature, as one with a simulator does. Backward
    passes can be seen only from torch 2.4 on.
    Sources: PyTorch's autograd engine and DataLoader; nvml.h.
    """
    for job in context.evidence.jobs:
        trouble = trouble_of(job)
        if trouble and trouble.kind == "starved" and not is_abandoned(job):
            busy, span = job.pace.busy / job.pace.seconds, duration_text(job.pace.seconds)
            claim = Claim(
                f"The job trains, but its GPU was busy only {busy:.0%} of {span}.",
                confidence="likely",
                facts={"pid": job.pid, "utilisation": round(100 * busy)},
                subject=job.label,
            )
            _say_where(claim, job)
            yield claim


def _say_where(claim: Claim, job: LiveJob) -> None:
    main, workers = job.ranks[0], job.workers
    cores = sum(one.cores or 0 for one in workers) / max(1, len(workers))
    seems_to_wait = bool(workers) and (main.cores or 0) < _WAITING and cores > _AT_WORK / 2
    if main.doing == "loading" or (seems_to_wait and not main.line):
        claim.summary += " It waits for its DataLoader."
        claim.advice = "Give the DataLoader num_workers, about one for each free core."
        if workers:
            used = f"{cores * len(workers):.0%} of a core"
            claim.seen.append(f"Its {count_text(len(workers), 'worker')} used {used}.")
            claim.advice = "Raise the DataLoader's num_workers, or do less for each sample."
        if workers and cores < _AT_WORK:
            claim.advice += " The workers wait too: for storage, or for a free core."
    elif main.line:
        claim.advice = "Do that less often, on the GPU, or in a DataLoader's workers."
    else:
        claim.advice, claim.commands = "To see where the time goes:", [TRACE]
    if main.line:
        claim.seen.insert(0, f"About {main.share:.0%} of the time goes at {main.line}.")
