"""What a live job is doing. Collection, diagnosis and `fix` must agree on this."""

from collections import Counter
from typing import Literal, NamedTuple

from gpudoctor.model.collectives import Rank, Standing
from gpudoctor.model.jobs import GpuLoad, JobState, LiveJob, Member

LEAST_STILL = 2.0  # seconds, before standing still means anything
_IDLE_CORES, _SPINNING_CORES = 0.05, 0.7
_WRITING = 1 << 20  # bytes a second
_ENOUGH_SAMPLES, _ENOUGH_STEPS, _MOSTLY = 10, 3, 0.7
STARVED_BELOW = 0.3  # of the time, in which the GPU is busy
_LAUNCH_BOUND = 0.15  # of a core in backward passes: the model is small, and waits for nothing


class Trouble(NamedTuple):
    kind: Literal[
        "behind", "mismatch", "missing", "straggler", "stopped", "spinning", "loading", "starved"
    ]
    culprits: list[Rank]
    standing: Standing | None = None
    share: float = 1.0  # of the samples in which they were behind

    @property
    def is_slowness(self) -> bool:
        """The job advances."""
        return self.kind in ("straggler", "starved")

    @property
    def numbers(self) -> list[int]:
        return [rank.number for rank in self.culprits if rank.number is not None]


def is_stopped(job: LiveJob) -> bool:
    return bool(job.holders) and all(one.state == "T" for one in job.holders)


def is_abandoned(job: LiveJob) -> bool:
    if is_stopped(job):
        return not job.scheduled
    return is_orphaned(job) or has_lost_a_rank(job)


def is_orphaned(job: LiveJob) -> bool:
    if not (job.orphans and job.holders):
        return False
    # An engine's loop polls, whether or not there is work.
    is_unused = job.orphans == "engine" and bool(job.loads) and not any(o.most for o in job.loads)
    trouble = trouble_of(job)
    waits_in_vain = trouble is not None and trouble.kind in ("missing", "spinning")
    return job.orphans == "torchrun" or is_unused or waits_in_vain or is_idle(job)


def has_lost_a_rank(job: LiveJob) -> bool:
    """The survivors wait for a rank of this machine that has gone."""
    trouble = trouble_of(job)
    if not (trouble and trouble.kind == "missing" and trouble.standing and trouble.culprits):
        return False
    members = (member_of(job, rank) for rank in trouble.culprits)
    have_gone = all(one is None or one.state == "X" for one in members)
    is_awaited = trouble.standing.failing or is_spinning(job.loads)
    return have_gone and is_awaited and all(rank.local for rank in trouble.culprits)


def utilisation_of(job: LiveJob) -> int | None:
    means = [load.mean for load in job.loads if load.mean is not None]
    if is_idle(job) and means:  # a GPU that it shares may be busy for another
        return 0
    return round(sum(means) / len(means)) if means else None


def _starved(job: LiveJob) -> Trouble | None:
    pace = job.pace
    usual = pace.seconds - pace.longest_gap  # that one may have been a compilation or a checkpoint
    is_steady = pace.seconds >= LEAST_STILL and usual >= pace.seconds / 3
    is_underfed = pace.busy < STARVED_BELOW * usual and pace.backward < _LAUNCH_BOUND * usual
    if is_steady and is_underfed and job.ranks and job.ranks[0].doing != "compiling":
        return Trouble("starved", [_as_a_rank(job.ranks[0])])
    return None


def is_idle(job: LiveJob) -> bool:
    on_the_gpu = any(load.most and not load.shared for load in job.loads)
    return not on_the_gpu and all(map(_is_resting, job.members))


def _is_resting(member: Member) -> bool:
    return member.state == "X" or (member.cores is not None and member.cores < _IDLE_CORES)


def state_of(job: LiveJob) -> JobState:
    if is_stopped(job):
        return "stopped"
    if is_orphaned(job):
        return "orphaned"
    trouble = trouble_of(job)
    if trouble and not trouble.is_slowness and not is_busy_alone(job, trouble):
        return "hung"
    return "idle" if is_idle(job) and not trouble else "running"


def is_spinning(loads: list[GpuLoad]) -> bool:
    """A collective that waits keeps its GPU busy, and touches no memory."""
    own = [load for load in loads if not load.shared]
    return any(load.least >= 95 for load in own) and not any(load.memory for load in own)


def _is_computing(job: LiveJob) -> bool:
    return bool(job.loads) and all(load.memory > 2 and not load.shared for load in job.loads)


def _is_in_step(job: LiveJob) -> bool:
    """Its ranks advance together. A small model can look like a wait, as it moves little memory."""
    return len({one.mark for one in job.standings[-2:] if one.kind == "level"}) == 2


def member_of(job: LiveJob, rank: Rank) -> Member | None:
    same = (one for one in job.members if rank.pid in (one.pid, one.inner_pid))
    return next(same, None) if rank.local else None


def family_of(job: LiveJob, member: Member) -> list[Member]:
    """A rank and its workers."""
    return [one for one in job.members if one.serves == member.pid] or [member]


def is_busy_alone(job: LiveJob, trouble: Trouble) -> bool:
    """The others wait for a rank that is seen to work, as it does while it saves or evaluates."""
    members = filter(None, (member_of(job, rank) for rank in trouble.culprits))
    return trouble.kind == "behind" and any(
        (one.cores or 0) > 4 * _IDLE_CORES
        or (one.write_rate or 0) > _WRITING
        or one.doing == "saving"
        for member in members
        for one in family_of(job, member)
    )


def trouble_of(job: LiveJob) -> Trouble | None:
    """What is wrong with the job, once it has lasted long enough to be reported."""
    trouble = suspicion_of(job)
    if trouble and job.still >= max(LEAST_STILL, 2 * job.longest_pause):
        return trouble
    return _straggler(job.standings) or _starved(job)


def is_undecided(job: LiveJob) -> bool:
    """It looks stuck, and was seen neither to move nor to stand still for long enough."""
    has_moved = len({one.mark for one in job.standings}) > 1 or job.longest_pause > 0
    is_new = not job.standings and job.looked - job.still > LEAST_STILL
    return bool(suspicion_of(job)) and job.still < LEAST_STILL and not (has_moved or is_new)


def suspicion_of(job: LiveJob) -> Trouble | None:
    """What the latest sample would mean if it stayed so."""
    if is_stopped(job):
        return None
    return (_among_ranks(job) if job.has_ranks else None) or _at_its_loader(job)


def _at_its_loader(job: LiveJob) -> Trouble | None:
    waiting = [one for one in job.ranks if one.doing == "loading"]
    return Trouble("loading", [_as_a_rank(waiting[0])]) if waiting and is_idle(job) else None


def _among_ranks(job: LiveJob) -> Trouble | None:
    if stopped := [one for one in job.holders if one.state == "T" and one.rank is not None]:
        return Trouble("stopped", list(map(_as_a_rank, stopped)))
    last = job.standings[-1] if job.standings else None
    if last and last.kind == "missing":
        # Ranks also end before rank 0 does, while it saves the result.
        is_awaited = last.failing or is_spinning(job.loads)
        are_few = last.culprit_count < last.waiting_count
        return Trouble("missing", last.culprits, last) if is_awaited or are_few else None
    if last and last.kind in ("behind", "mismatch") and not _is_computing(job):
        return Trouble(last.kind, last.culprits, last)
    if is_spinning(job.loads) and not _is_in_step(job):
        return Trouble("spinning", _resting_while_others_spin(job), last)
    return None


def _resting_while_others_spin(job: LiveJob) -> list[Rank]:
    if not any((one.cores or 0) > _SPINNING_CORES for one in job.holders):
        return []
    return [_as_a_rank(one) for one in job.ranks if _is_resting(one)]


def _as_a_rank(member: Member) -> Rank:
    return Rank(member.rank, member.pid, local=True)


def most_often_behind(standings: list[Standing]) -> Trouble | None:
    seen = Counter(
        (rank.host, rank.pid) for one in standings if one.kind == "behind" for rank in one.culprits
    )
    usual = {key for key, count in seen.items() if count >= _MOSTLY * len(standings)}
    for one in reversed(standings):
        if culprits := [rank for rank in one.culprits if (rank.host, rank.pid) in usual]:
            return Trouble("straggler", culprits, one, max(seen.values()) / len(standings))
    return None


def _straggler(standings: list[Standing]) -> Trouble | None:
    steps = len({one.mark for one in standings})
    if len(standings) < _ENOUGH_SAMPLES or steps < _ENOUGH_STEPS:
        return None
    trouble = most_often_behind(standings)
    if trouble is None or trouble.standing is None:
        return None
    # The ranks are not read at one instant, so in a fast job those read first seem to be behind.
    last = trouble.standing
    first = next(one for one in standings if one.operation == last.operation)
    rate = (last.awaited - first.awaited) / max(last.at - first.at, 1e-3)
    return trouble if last.lead > rate * last.skew else None
