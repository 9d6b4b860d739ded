"""Claims about ranks that hold a job up, from a live look, a log or flight recorders."""

from collections.abc import Iterator
from functools import partial

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.diagnosis.citation import citations, cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.state import (
    Trouble,
    family_of,
    is_abandoned,
    is_busy_alone,
    member_of,
    most_often_behind,
    trouble_of,
)
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.model.collectives import OPERATIONS, Rank, Standing
from gpudoctor.model.jobs import LiveJob, Member
from gpudoctor.model.report import THE_JOB, Finding
from gpudoctor.text.units import count_text, duration_text, list_text

SURE_AFTER = 120.0  # seconds; saving a checkpoint looks like a hang for a while
SUSPECT_THE_MEMORY = "The usual cause is that the host's memory ran out. On its node, this tells:"
_END_THE_SURVIVORS = (
    "Unless somebody killed it, the host's memory may have run out. The first command tells, and "
    "the second ends the survivors:"
)
ASK_THE_KERNEL = "sudo dmesg | gpudoctor explain"
READ_THE_DUMPS = 'gpudoctor explain "${XDG_CACHE_HOME:-$HOME/.cache}"/torch/comm_lib_trace_rank_*'
SAME_CALLS = (
    "Make every rank call the same collectives. Look for a step that one rank skips, uneven "
    "batches, or logging, evaluating or saving on rank 0 alone."
)
_FAULTS = {"mismatch": "collective-mismatch", "missing": "rank-died", "straggler": "straggler"}
STALLS = ("job-hung", *_FAULTS.values())
_DOING = {
    "": "",
    "loading": ", waiting for its DataLoader",
    "compiling": ", compiling",
    "saving": ", saving or loading a file",
}
_DATALOADER = (
    "Look for a sample or a file system that blocks. DataLoader(timeout=...) turns that into an "
    "error."
)
_XID_REACH = 1800  # seconds before the look
_MOST_SHOWN = 4


def stall_claims(context: Context, fault: str) -> Claims:
    for job in context.evidence.jobs:
        trouble = trouble_of(job)
        if trouble is None or (is_abandoned(job) and trouble.kind != "missing"):
            continue
        if _FAULTS.get(trouble.kind, "job-hung") == fault and trouble.kind != "starved":
            yield _live_claim(context, job, trouble)
    for trouble, samples in logged_troubles(context):
        if _FAULTS.get(trouble.kind, "job-hung") == fault:
            yield _logged_claim(context, trouble, samples)


def logged_troubles(context: Context) -> Iterator[tuple[Trouble, int]]:
    """Each trouble in the text, with its number of samples. Dumps count before the log."""
    standings = context.evidence.text.standings if context.evidence.text else []
    told = [one for one in standings if one.source != "ras" and one.kind != "level"]
    samples = [one for one in standings if one.source == "ras"]
    if told and (any(one.culprits for one in told) or not samples):
        best = max(told, key=lambda one: (bool(one.culprits), one.source == "dumps"))
        if trouble := _trouble_in(best):
            yield trouble, 1
    elif samples:
        last = samples[-1]
        if len(samples) == 1 or last.mark == samples[-2].mark or last.kind == "missing":
            trouble = _trouble_in(last)
        else:
            trouble = most_often_behind(samples)
        if trouble:
            yield trouble, len(samples)


def _trouble_in(standing: Standing) -> Trouble | None:
    if standing.kind == "level":
        return None
    if standing.kind == "late":
        return Trouble("straggler", standing.culprits, standing)
    kind = "spinning" if standing.kind == "joined" else standing.kind
    return Trouble(kind, standing.culprits, standing)


def _who(trouble: Trouble) -> tuple[str, bool]:
    """The names of the ranks at fault, and whether they are several."""
    count = len(trouble.culprits)
    if trouble.standing and trouble.kind not in ("straggler", "spinning"):
        count = max(count, trouble.standing.culprit_count)  # a standing names only the first few
    if not trouble.culprits:
        return count_text(count, "rank"), count > 1
    if count == 1:
        return _name(trouble.culprits[0]), False
    hosts = {rank.host for rank in trouble.culprits if not rank.local}
    where = f" on {list_text(sorted(hosts), most=3)}" if any(hosts) else ""
    return (_ranks(trouble.numbers, count).capitalize() + where), True


def _name(rank: Rank) -> str:
    where = f" on {rank.host}" if rank.host and not rank.local else ""
    if rank.number is None:
        return f"PID {rank.pid}{where}"
    return f"Rank {rank.number}" + (f" (PID {rank.pid}{where})" if rank.pid else "")


def _ranks(numbers: list[int], count: int) -> str:
    if len(numbers) < count or count > 8:
        return count_text(count, "rank")
    return f"{'rank' if count == 1 else 'ranks'} {list_text(sorted(numbers))}"


def _summary(trouble: Trouble) -> str:
    (who, several), standing = _who(trouble), trouble.standing
    has, is_ = ("have", "are") if several else ("has", "is")
    if trouble.kind == "stopped":
        return f"{who} {is_} stopped, and the other ranks are not."
    if trouble.kind == "loading":
        return f"{who} gets no batch."
    if trouble.kind == "spinning" or standing is None:
        if trouble.culprits:
            return f"{who} {is_} idle, while the other ranks seem to wait in a collective."
        if standing and standing.kind == "joined":
            call = f"{standing.operation} {standing.awaited}"
            return f"Every rank has joined {call}, and it has not ended."
        return "The ranks seem to wait in a collective that does not end."
    if trouble.kind == "missing":
        return f"{who} {is_} gone. The other ranks wait for {'them' if several else 'it'}."
    if trouble.kind == "straggler":
        return f"{who} {'keep' if several else 'keeps'} the other ranks waiting."
    call = f"{standing.operation} {standing.awaited}"
    if standing.operation not in OPERATIONS:  # it comes with the shapes of its tensors
        call = f"collective {standing.awaited}, {standing.operation}"
    others = _ranks(standing.waiting, standing.waiting_count)
    waiting = f"{others} {'is' if standing.waiting_count == 1 else 'are'} waiting"
    if not standing.waiting_count:
        waiting = "the others are waiting"
    if trouble.kind == "behind":
        return f"{who} {has} not joined {call}, for which {waiting}."
    if not trouble.culprits:
        return f"The ranks wait for each other in different collectives, one of them {call}."
    instead = standing.instead or "collective"
    article = "an" if instead.startswith("a") else "a"
    article = "another" if instead in (standing.operation, "collective") else article
    return f"{who} {is_} in {article} {instead}, while {waiting} in {call}."


def _claim(trouble: Trouble) -> Claim:
    claim = Claim(_summary(trouble), action="fix-job", confidence="likely", subject=THE_JOB)
    claim.ranks = trouble.numbers
    if len(hosts := {rank.host for rank in trouble.culprits}) == 1 and any(hosts):
        claim.facts["host"] = hosts.pop()
    named = [_name(rank) for rank in trouble.culprits if rank.pid]
    if named and len(trouble.culprits) > 1:
        claim.seen.append(f"{list_text(named, most=_MOST_SHOWN)}.")
    if trouble.kind == "mismatch":
        claim.advice = SAME_CALLS
    elif trouble.kind == "missing":
        claim.advice = SUSPECT_THE_MEMORY
        claim.commands = [ASK_THE_KERNEL]
    elif trouble.kind == "straggler":
        claim.advice = (
            "Compare its DataLoader, its share of the batch and its CPU cores with the others'. "
            "To rule out its GPU, when the job has ended:"
        )
        claim.commands = ["gpudoctor check --level full"]
    elif trouble.kind == "spinning" and not trouble.culprits:
        claim.confidence = "possible"
        claim.advice = (
            "A rank on another node may be missing, or a link may have failed. On each node:"
        )
        claim.commands = ["gpudoctor check --level passive"]
    return claim


def _logged_claim(context: Context, trouble: Trouble, samples: int) -> Claim:
    claim, standing = _claim(trouble), trouble.standing
    assert standing
    if standing.quote:
        claim.seen.append(cite(standing.quote))
    if len(trouble.culprits) == 1 and (line := trouble.culprits[0].line):
        claim.seen.append(f"Its last collective was called at {line}.")
    if trouble.kind == "missing" and standing.source == "dumps":
        claim.seen.append("It left no dump. If its file was only not given, add that.")
    if standing.kind == "late":
        claim.seen.append(f"They wait {standing.lead:.2f} s longer in each collective.")
    if trouble.kind == "behind":
        claim.advice = (
            "Find out what it was doing alone: a stuck DataLoader, a branch that only it takes, or "
            "a long save. While a job hangs, `gpudoctor jobs` on that rank's node gives the line."
        )
    if standing.source == "log":
        claim.seen.append("A launcher's root cause is only the first rank that gave up.")
        point_to_the_dumps(context, claim)
    if standing.source == "ras" and samples == 1 and trouble.kind != "missing":
        claim.confidence = "possible"
        claim.seen.append("In one sample, a rank that is only slow looks the same.")
    return claim


def point_to_the_dumps(context: Context, claim: Claim) -> None:
    if context.shows("recorder-dumped"):
        claim.advice += " torch has left each rank's last calls on its node. To read them:"
        claim.commands = [READ_THE_DUMPS]


def _live_claim(context: Context, job: LiveJob, trouble: Trouble) -> Claim:
    claim = _claim(trouble)
    claim.subject, claim.facts["pid"] = job.label, job.pid
    claim.was_hit_by = partial(_was_hit, job)
    members = list(filter(None, (member_of(job, rank) for rank in trouble.culprits)))
    if len(trouble.culprits) == 1 and members and members[0].line:
        claim.summary += f" It is at {members[0].line}{_DOING[members[0].doing]}."
    if trouble.kind == "straggler":
        samples = len(job.standings)
        claim.seen.append(f"It was behind in {trouble.share * samples:.0f} of {samples} samples.")
        return claim
    claim.facts["seconds"] = job.still
    claim.seen.append(f"Nothing moved for {duration_text(job.still)}.")
    claim.seen += [_activity(job, one) for one in members[:_MOST_SHOWN] if one.state != "X"]
    claim.seen += [
        cite(event)
        for event in context.events_of("xid")
        if _is_its(context, job, event.pci, event.age)
    ][-2:]
    if trouble.kind == "stopped":
        claim.advice = "If nobody means to keep it so:"
        claim.commands = [f"kill -CONT {' '.join(str(one.pid) for one in members)}"]
    elif trouble.kind == "spinning":
        claim.confidence = "possible"
        claim.seen.append("A GPU is fully busy, and moves no memory.")
    elif trouble.kind == "missing":
        _weigh_a_death(claim, trouble, members)
        if is_abandoned(job):
            claim.advice = _END_THE_SURVIVORS
            claim.commands.append("gpudoctor fix --kill-abandoned")
    elif job.still >= SURE_AFTER and (members or trouble.kind == "mismatch"):
        claim.confidence = "confirmed"
    if trouble.culprits and trouble.kind in ("behind", "spinning", "loading"):
        _advise(claim, job, trouble, members)
    elif trouble.kind == "behind":
        claim.advice = "This NCCL names only a minority. Run this on the other nodes too:"
        claim.commands = ["gpudoctor jobs"]
    return claim


def _is_its(context: Context, job: LiveJob, address: str | None, age: float | None) -> bool:
    on_its_gpu = any(gpu.pci == address and gpu.index in job.gpus for gpu in context.gpus)
    return on_its_gpu and _is_during(job, age)


def _was_hit(job: LiveJob, cause: Finding) -> bool:
    """Whether the fault was on the job's own GPUs, and in its time."""
    events = [line.source for line in citations(cause.seen) if isinstance(line.source, Event)]
    on_its_gpus = not cause.gpus or any(gpu.index in job.gpus for gpu in cause.gpus)
    is_timely = not events or any(_is_during(job, event.age) for event in events)
    return on_its_gpus and is_timely and cause.id != "gpu-occupied"  # the job is the occupant


def _is_during(job: LiveJob, age: float | None) -> bool:
    return age is not None and age <= min(job.seconds, _XID_REACH + job.still)


def _activity(job: LiveJob, member: Member) -> str:
    family = family_of(job, member)
    workers = f" and its {count_text(len(family) - 1, 'worker')}" if family[1:] else ""
    cores = sum(one.cores or 0 for one in family)
    waits = " It waits in the kernel (state D)." if any(o.state == "D" for o in family) else ""
    return f"PID {member.pid}{workers} used {cores:.0%} of a core.{waits}"


def _weigh_a_death(claim: Claim, trouble: Trouble, members: list[Member]) -> None:
    assert trouble.standing
    if any(one.state != "X" for one in members) or not all(r.local for r in trouble.culprits):
        claim.summary = f"{_who(trouble)[0]} no longer answered NCCL, and may have died."
    elif trouble.standing.failing:
        claim.confidence = "confirmed"


def _advise(claim: Claim, job: LiveJob, trouble: Trouble, members: list[Member]) -> None:
    again = f"gpudoctor jobs --duration {SURE_AFTER / 60 + 1:.0f}m"
    if not members:
        claim.advice, claim.commands = "To see what it is doing, on that host:", ["gpudoctor jobs"]
    elif is_busy_alone(job, trouble):
        claim.severity, claim.confidence = "warning", "possible"
        claim.advice = "It is at work, perhaps saving or evaluating. To see whether that ends:"
        claim.commands = [again]
    else:
        claim.advice = "Find out what it waits for, and then restart the job."
        if members[0].doing == "loading":
            claim.advice = _DATALOADER
        if claim.confidence != "confirmed" and trouble.kind == "loading":
            claim.severity = "warning"
            claim.advice += " Slow storage looks the same for a while. To be sure:"
            claim.commands = [again]
        elif claim.confidence != "confirmed":
            claim.advice += " A pause for a checkpoint looks the same for a while. To be sure:"
            claim.commands = [again]
