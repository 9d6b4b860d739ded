"""Saying that a job leaks, hangs or starves while it still does. It ends nothing."""

import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudoctor.collect.jobs import Held, JobLook, StackOf
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.diagnosis.jobs.state import is_busy_alone, most_often_behind, trouble_of
from gpudoctor.diagnosis.jobs.watch import growth_text
from gpudoctor.diagnosis.occupancy.usage import is_only_a_server
from gpudoctor.model.jobs import LiveJob
from gpudoctor.model.watch import Growth
from gpudoctor.text.terminal import wrap
from gpudoctor.text.units import duration_text
from gpudoctor.watch.leak import growth_of
from gpudoctor.watch.sampler import Sampler
from gpudoctor.workers.pool import WorkerPool

if TYPE_CHECKING:
    from gpudoctor.report.redaction import Redactor

_INTERVAL, _CLOSER = 2.0, 0.5
_RANKS_A_SECOND = 32  # each question goes to every rank, and every node may be asking
_WORTH_SAYING, _WORTH_SAYING_IF_BUSY = 8.0, 60.0
_LONG_ENOUGH, _ENOUGH_PASSES = 6.0, 5  # for a job to count as starved
_MARGIN = "gpudoctor: "


class Alerts:
    def __init__(
        self,
        sampler: Sampler,
        tell: Callable[[str], None],
        redactor: "Redactor | None",
        stack_of: StackOf | None = None,
    ) -> None:
        self._stack_of = stack_of
        self._sampler, self._tell, self._redactor = sampler, tell, redactor
        self._troubled: dict[int, LiveJob] = {}
        self._said: set[object] = set()
        self._loading: set[int] = set()  # PIDs that were reading as fast as they grew
        self._stop = threading.Event()
        self._pool = WorkerPool(float("inf"))
        self._thread = threading.Thread(target=self._run, name="gpudoctor alerts", daemon=True)
        self._thread.start()

    def stop(self, has_succeeded: bool) -> list[LiveJob]:
        """The jobs that were in trouble when they were last seen."""
        self._stop.set()
        self._pool.deadline = self._pool.now()
        self._pool.close()
        self._thread.join(1)
        jobs = list(self._troubled.values())
        return [job for job in jobs if not has_succeeded or _is_only_slow(job)]

    def growth(self) -> list[Growth]:
        found = (
            growth_of(device, pid)
            for device in self._sampler.stats.devices
            for pid, process in list(device.processes.items())
            if process.in_job
        )
        return [one for one in found if one and one.pid not in self._loading]

    def _run(self) -> None:
        look, pause = None, _INTERVAL
        try:
            while not self._stop.wait(pause) and not self._sampler.has_ended:
                if held := self._held():
                    if look is None:
                        worker = self._pool.spawn("jobs")
                        look = JobLook(
                            self._pool, worker, worker, asks_ras=True, stack_of=self._stack_of
                        )
                    pause = self._look(look, held)
        except Exception as error:  # the job goes on, whatever happens here
            if not self._stop.is_set():
                self._sampler.unanswered["its ranks"] = f"gpudoctor itself failed: {error!r}"

    def _held(self) -> Held:
        held: Held = {}
        for device in self._sampler.stats.devices:
            if (latest := device.latest) is None:
                continue
            for pid, size in latest.held.items():
                known = device.processes.get(pid)
                if known and known.client.job and not is_only_a_server(known.client, size):
                    held.setdefault(pid, {})[device.target.gpu.index] = size
        return held

    def _look(self, look: JobLook, held: Held) -> float:
        """Returns the time until the next."""
        devices = self._sampler.stats.devices
        own = {pid for one in devices for pid, known in list(one.processes.items()) if known.in_job}
        look.find(held)
        look.jobs = [job for job in look.jobs if any(one.pid in own for one in job.members)]
        look.sample()
        if self._stop.is_set():
            return 0
        for job in look.jobs:
            self._judge(look, job)
        self._judge_growth(look.jobs)
        size = max((one.size for job in look.jobs for one in job.standings[-1:]), default=0)
        is_suspect = any(
            most_often_behind(job.standings[-4:])
            or (look.may_be_starved(job) and job.pace.seconds < 60)
            for job in look.jobs
        )
        return max(_CLOSER if is_suspect else _INTERVAL, size / _RANKS_A_SECOND)

    def _judge(self, look: JobLook, job: LiveJob) -> None:
        trouble, earlier = trouble_of(job), self._troubled.get(job.pid)
        if earlier and _kind(earlier) == "starved":
            earlier.pace = deepcopy(job.pace)  # the verdict is on the whole run
            if _kind(earlier) is None:
                del self._troubled[job.pid]
            if trouble is None or trouble.kind == "starved":
                return
        if trouble is None:
            # A hung job that is being torn down changes too, but does not advance.
            is_fed = earlier is not None and _kind(earlier) == "loading" and bool(job.ranks)
            if earlier and (_advances(job) or is_fed):
                del self._troubled[job.pid]
                if job.pid in self._said:
                    self._said.discard(job.pid)
                    self._say(f"{job.label} moves again, after {duration_text(earlier.still)}.")
            return
        if trouble.kind == "starved":
            self._judge_slowness(look, job)
            return
        if earlier and trouble.kind == "missing" and _kind(earlier) in ("behind", "mismatch"):
            return  # that is a victim, which has timed out
        key = (job.pid, "straggler") if trouble.kind == "straggler" else job.pid
        patience = _WORTH_SAYING_IF_BUSY if is_busy_alone(job, trouble) else _WORTH_SAYING
        is_due = key not in self._said and (job.still >= patience or trouble.kind == "straggler")
        if is_due:
            look.read_stacks(job)
        self._troubled[job.pid] = deepcopy(job)
        if is_due:
            self._report(job, key)

    def _judge_slowness(self, look: JobLook, job: LiveJob) -> None:
        """Its workers are looked up a little early, so that their use of the CPU is known."""
        if (job.pid, "workers") not in self._said:
            self._said.add((job.pid, "workers"))
            look.find_workers(job)
        elif job.pace.seconds >= _LONG_ENOUGH and job.pace.count >= _ENOUGH_PASSES:
            self._troubled[job.pid] = deepcopy(job)  # it may end while its stacks are read
            look.read_stacks(job)
            if _kind(job) == "starved":
                self._troubled[job.pid] = deepcopy(job)
                self._report(job, (job.pid, "starved"))
            else:
                del self._troubled[job.pid]
            job.forget_places()

    def _report(self, job: LiveJob, key: object) -> None:
        if key not in self._said and (first := self._sampler.first_look):
            self._said.add(key)
            report = diagnose(replace(first.evidence, jobs=[job]))
            if self._redactor:
                self._redactor.learn(report)
            for found in report.findings:
                if found.facts.get("pid") == job.pid:
                    said = " ".join([found.summary, *found.seen])
                    self._say(f"{found.id} ({found.confidence}): {said}")

    def _judge_growth(self, jobs: list[LiveJob]) -> None:
        members = {one.pid: (job, one) for job in jobs for one in job.members}
        self._loading -= members.keys()
        for growth in self.growth():
            job, member = members.get(growth.pid, (None, None))
            computes = job is not None and (
                job.pace.count or any(load.most >= 10 for load in job.loads)
            )
            if member and not computes and (member.read_rate or 0) > growth.rate / 2:
                self._loading.add(growth.pid)
            elif member and (growth.pid, "leak") not in self._said:
                self._said.add((growth.pid, "leak"))
                self._say(f"memory-leak (likely): PID {growth.pid}. {growth_text(growth)}")

    def _say(self, text: str) -> None:
        text = self._redactor.text(text) if self._redactor else text
        self._tell("\n".join(wrap(text, _MARGIN, _MARGIN)))


def _kind(job: LiveJob) -> str | None:
    trouble = trouble_of(job)
    return trouble and trouble.kind


def _is_only_slow(job: LiveJob) -> bool:
    trouble = trouble_of(job)
    return trouble is not None and trouble.is_slowness


def _advances(job: LiveJob) -> bool:
    latest = job.standings[-2:]
    if any(one.kind == "missing" or one.failing for one in latest):
        return False
    is_at_work = any(load.memory for load in job.loads)
    return len({one.mark for one in latest}) > 1 or (is_at_work and not latest)
