"""Looking at jobs over time: their CPU, their GPUs, and how far their ranks have come."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TypeVar

from gpudoctor.collect.pace import Pacer
from gpudoctor.collectives.frames import note_place
from gpudoctor.diagnosis.jobs.state import (
    STARVED_BELOW,
    is_abandoned,
    is_idle,
    is_spinning,
    is_stopped,
    is_undecided,
    member_of,
    most_often_behind,
    suspicion_of,
    trouble_of,
    utilisation_of,
)
from gpudoctor.model.codec import ShapeError
from gpudoctor.model.job_replies import Activity, Counters, JobList, RasReply, Rates, Stack
from gpudoctor.model.jobs import GpuLoad, LiveJob, Member
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import jobs_processes, jobs_ras, jobs_stack, nvml_sampling

T = TypeVar("T")
Held = dict[int, dict[int, int]]  # bytes by PID, and then by GPU
StackOf = Callable[[int], Stack | None]
_WINDOW, _RECENT = 24, 10.0  # samples, and seconds
_LOAD_WINDOW = 2.0  # seconds; NVML's own figure is up to a second old
_PATIENCE, _RAS_PATIENCE = 2.0, 12.0  # RAS itself waits 10 s for a rank that is silent
_INTERVAL, _FIRST_LOOK, _ORPHANS_LOOK, _CLOSER_LOOK = 0.13, 0.25, 1.0, 3.2
_MOST_STACKS, _STACKS_OF_A_SLOW_JOB, _RAS_REST = 4, 12, 60.0


class JobLook:
    def __init__(
        self,
        pool: WorkerPool,
        host: Worker,
        nvml: Worker,
        asks_ras: bool,
        stack_of: StackOf | None = None,
    ) -> None:
        """`stack_of` is tried before py-spy."""
        self._stack_of = stack_of
        self._pacers: dict[int, Pacer] = defaultdict(Pacer)  # these three are by job
        self._ras_rests: dict[int, float] = {}  # until when
        self._seen_resting: set[int] = set()
        self._pool, self._host, self._nvml, self._asks_ras = pool, host, nvml, asks_ras
        self.jobs: list[LiveJob] = []
        self._held: Held = {}
        self._counts: deque[tuple[float, dict[int, Counters]]] = deque(maxlen=_WINDOW)
        self._rates: deque[tuple[float, dict[int, Rates]]] = deque(maxlen=_WINDOW)
        self._moved: dict[int, tuple[str | None, float]] = {}  # by job: where, and since when
        self._began = pool.now()

    def find(self, held: Held) -> None:
        """Describe the jobs of these processes. The samples are dropped if they have changed."""
        if held.keys() != self._held.keys():
            self.jobs, self._seen_resting = self._describe(held), set()
            self._moved, self._began = {}, self._pool.now()
            self._counts.clear()
        self._held = held
        for job in self.jobs:
            own = [held[one.pid] for one in job.members if one.pid in held]
            job.gpus = sorted({gpu for sizes in own for gpu in sizes})
            job.bytes = sum(size for sizes in own for size in sizes.values())
        self.jobs.sort(key=lambda job: -job.bytes)

    def _describe(self, held: Held) -> list[LiveJob]:
        found = self._answer(self._host.start(jobs_processes.describe, list(held)), JobList(), 10)
        return found.jobs if found else []

    def find_workers(self, job: LiveJob) -> None:
        """A DataLoader starts new workers for each epoch."""
        known = {one.pid for one in job.members}
        fresh = (
            one
            for other in self._describe(self._held)
            if other.pid == job.pid
            for one in other.members
        )
        job.members = [one for one in job.members if one.state != "X" or one.serves == one.pid]
        job.members += [one for one in fresh if one.pid not in known]

    def sample(self) -> None:
        pids = [one.pid for job in self.jobs for one in job.members]
        counting = self._host.start(jobs_processes.count, pids, list(self._held))
        gpus = {gpu for job in self.jobs for gpu in job.gpus}
        rating = {gpu: self._nvml.start(nvml_sampling.read_rates, gpu) for gpu in gpus}
        asking = [(job, self._ask_ras(job)) for job in self.jobs]
        if activity := self._answer(counting, Activity()):
            self._counts.append((self._pool.now(), {one.pid: one for one in activity.counters}))
            while len(self._counts) > 2 and self._counts[1][0] < self._counts[-1][0] - _RECENT:
                self._counts.popleft()
        until = self._pool.within(_PATIENCE)
        rates = {gpu: one.read_into(Rates()) for gpu, one in rating.items() if one.wait(until)}
        self._rates.append((self._pool.now(), rates))
        for job, pending in asking:
            if activity:
                for member in job.members:
                    self._note_activity(member)
            job.loads = list(filter(None, (self._load(job, gpu) for gpu in job.gpus)))
            if pending:
                self._note_standing(job, self._answer(pending, RasReply(), _RAS_PATIENCE + 1))
            if activity:
                self._pacers[job.pid].note(job, *self._counts[-1], rates)
            self._note_rest(job)
            self._note_movement(job)

    def _note_rest(self, job: LiveJob) -> None:
        """A job that comes to rest gets one look at its stack, which may be in its DataLoader."""
        if not is_idle(job):
            if job.pid in self._seen_resting and all(one.cores is not None for one in job.workers):
                self._seen_resting.discard(job.pid)
                job.forget_places()
        elif self._asks_ras and job.ranks and job.pid not in self._seen_resting:
            self._seen_resting.add(job.pid)
            if job.looked > _CLOSER_LOOK:
                self.find_workers(job)
            why = self._read_stack(job.ranks[0], 1)
            job.no_line = why if job.workers else ""

    def read_stacks(self, job: LiveJob) -> None:
        if not (self._asks_ras and (trouble := trouble_of(job))):
            return
        members = (member_of(job, rank) for rank in trouble.culprits)
        times = _STACKS_OF_A_SLOW_JOB if trouble.kind == "starved" else 1
        for member in [one for one in members if one and one.state != "X"][:_MOST_STACKS]:
            job.no_line = self._read_stack(member, times)

    def _read_stack(self, member: Member, times: int) -> str:
        """Returns why it could not be read."""
        stacks, why = [], ""
        for _ in range(times):
            stack = self._stack_of and self._stack_of(member.pid)
            stack = stack or self._answer(self._host.start(jobs_stack.read, member.pid), Stack())
            if not (stack and stack.frames):
                why = stack.why if stack else "py-spy did not answer"
                break
            stacks.append(stack.frames)
        if stacks:
            note_place(member, stacks)
        return "" if stacks else why

    def may_be_starved(self, job: LiveJob) -> bool:
        load = utilisation_of(job)
        is_slow = load is not None and load < 100 * STARVED_BELOW and not is_idle(job)
        return is_slow and self._pacers[job.pid].has_trained

    def look(self, seconds: float | None) -> None:
        """Take samples for that long, or else for as long as a job looks stuck."""
        began = self._pool.now()
        while self.jobs:
            before = self._pool.now()
            self.sample()
            now = self._pool.now()
            is_late = self._pool.remaining < (1 if len(self._counts) > 1 else 2 * _INTERVAL)
            if now - began >= (seconds or self._time_needed()) or is_late:
                break
            # A large job's RAS takes long, and should not be kept busy.
            time.sleep(min(max(_INTERVAL, min(now - before, 1.0)), self._pool.remaining / 2))
        for job in self.jobs:
            self.read_stacks(job)

    def _time_needed(self) -> float:
        needed = _FIRST_LOOK if len(self._counts) > 1 else self._pool.now() - self._began + 1
        for job in self.jobs:
            is_suspect = suspicion_of(job) or most_often_behind(job.standings)
            if self._asks_ras and (is_suspect or self.may_be_starved(job)):
                needed = max(needed, _CLOSER_LOOK)
                if is_undecided(job):  # a slow reply may have used up the look
                    needed = max(needed, job.looked + 1)
            elif job.orphans != "torchrun" and job.orphans and is_abandoned(job):
                needed = max(needed, _ORPHANS_LOOK)
        return needed

    def _answer(self, pending: PendingCall[T], into: T, seconds: float = _PATIENCE) -> T | None:
        if not (pending.wait(self._pool.within(seconds)) and pending.state == "done"):
            return None
        try:
            return pending.read_into(into)
        except ShapeError:  # it came from another program
            return None

    def _ask_ras(self, job: LiveJob) -> PendingCall[RasReply] | None:
        can_answer = job.has_ranks and not any(one.state == "T" for one in job.holders)
        if not (self._asks_ras and can_answer and job.holders):
            return None
        if self._pool.now() < self._ras_rests.get(job.pid, 0):
            return None
        pids = [one.pid for one in job.holders]
        inner = [one.inner_pid for one in job.holders if one.inner_pid]
        return self._host.start(jobs_ras.ask, pids, inner, min(_RAS_PATIENCE, self._pool.remaining))

    def _note_standing(self, job: LiveJob, reply: RasReply | None) -> None:
        if reply and reply.standing:
            reply.standing.at, job.no_ras = round(self._pool.now() - self._began, 3), ""
            job.standings = [*job.standings[1 - _WINDOW :], reply.standing]
        else:
            job.standings, job.no_ras = [], reply.why if reply else "NCCL's RAS did not answer"
        if reply is None or reply.is_silent:
            self._ras_rests[job.pid] = self._pool.now() + _RAS_REST

    def _note_activity(self, member: Member) -> None:
        now, after = self._counts[-1]
        began, before = next((one for one in self._counts if member.pid in one[1]), (now, after))
        first, last = before.get(member.pid), after.get(member.pid)
        member.state = last.state if last and last.started == member.started else "X"
        if first and last and now > began:
            member.cores = round((last.cpu_seconds - first.cpu_seconds) / (now - began), 3)
            member.read_rate = _rate(first.read, last.read, now - began)
            member.write_rate = _rate(first.written, last.written, now - began)

    def _load(self, job: LiveJob, gpu: int) -> GpuLoad | None:
        since = self._rates[-1][0] - _LOAD_WINDOW
        recent = [rates[gpu] for at, rates in self._rates if at >= since and gpu in rates]
        busy = [one.busy for one in recent if one.busy is not None]
        own = {one.pid for one in job.members}
        shared = any(gpu in sizes and pid not in own for pid, sizes in self._held.items())
        memory = max((one.memory or 0 for one in recent), default=0)
        return (
            GpuLoad(gpu, shared, min(busy), max(busy), memory, sum(busy) / len(busy))
            if busy
            else None
        )

    def _note_movement(self, job: LiveJob) -> None:
        now, place = self._pool.now(), _where_it_waits(job)
        before, since = self._moved.get(job.pid, (place, now))
        if place is None or place != before:
            job.longest_pause, since = max(job.longest_pause, job.still), now
        self._moved[job.pid] = (place, since)
        job.still, job.looked = round(now - since, 2), round(now - self._began, 2)


def _where_it_waits(job: LiveJob) -> str | None:
    """A mark that stays the same while the job stands still. None if it is moving."""
    last = job.standings[-1] if job.standings else None
    if any(one.state == "T" for one in job.holders) and not is_stopped(job):
        return "a rank is stopped"
    if (trouble := suspicion_of(job)) and trouble.kind == "loading":
        return "its DataLoader"
    # Counts that are level may be a CUDA graph's, which go on without being counted.
    if (last is None or last.kind == "level") and not is_spinning(job.loads):
        return None
    return f"{last.kind} at {last.mark}" if last else "spinning"


def _rate(first: int | None, last: int | None, seconds: float) -> float | None:
    return None if first is None or last is None else round((last - first) / seconds)
