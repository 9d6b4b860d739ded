"""Rules about one GPU that is fuller than the rest of its job's."""

from collections import Counter, defaultdict

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.occupancy.allocations import TRACE, blamed, own_and_others, working
from gpudoctor.diagnosis.occupancy.placement import (
    Process,
    Stray,
    jobs_across_gpus,
    processes,
    strays,
)
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import CONTEXT_AT_MOST, Target
from gpudoctor.model.readings import got
from gpudoctor.model.trace import KINDS
from gpudoctor.text.units import GIB, MIB, count_text, list_text

_SET_DEVICE = (
    "Call torch.cuda.set_device(local_rank) before anything else uses CUDA, and pass "
    "device_ids=[local_rank] to barrier()."
)
_MAP_LOCATION = 'Give torch.load map_location="cpu".'
_NO_CUDA_IN_WORKERS = (
    "Keep CUDA out of the DataLoader's workers: have the Dataset return CPU tensors, and move each "
    "batch in the training loop."
)
_LOPSIDED, _WORTH_NAMING = 1.2, 128 * MIB


def _mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB"


def _quotes(target: Target, found: list[Process]) -> list[str]:
    lines = (target.gpu.quotes.get(f"pid {process.client.pid}", []) for process in found[:3])
    return [cite(quote) for quotes in lines for quote in quotes]


@Rule("stray-context", "warning", of_the_job=True, consults=("device.memory",))
def stray_context(context: Context) -> Claims:
    """A job's ranks or workers have a context on a GPU where they need none.

    What was seen: A process with its main allocation on one GPU has a small one on another, or a
    rank's worker is on a GPU other than the rank's, or a DataLoader's worker is on any GPU. It is
    an error in a log where such contexts made the job run out of memory.
    Why it matters: Each takes 300 MiB to 1.5 GiB, nearly always of GPU 0, which then caps the
    batch size of every rank.
    What to do: Call `torch.cuda.set_device` first, give `torch.load` a `map_location`, and give
    `barrier` its `device_ids`. `gpudoctor watch --trace` names the line.
    When this is wrong: A job may keep a small model on a second GPU, or decode in its workers, on
    purpose.
    Sources: PyTorch's notes on distributed training.
    """
    by_target: dict[Target, list[Stray]] = defaultdict(list)
    for stray in strays(processes(context)):
        by_target[stray.target].append(stray)
    for target, found in by_target.items():
        yield _stray_claim(context, target, found)
    for failed, size in blamed(context, "stray-context"):
        others = count_text(len(own_and_others(failed)[1]), "small process")
        decisive = size + failed.free >= failed.request and size >= failed.total / 20
        yield Claim(
            f"{others} had {_mib(size)} of the GPU, as other ranks' stray contexts do.",
            action="fix-job",
            seen=working(failed),
            advice=f"{_SET_DEVICE} {_MAP_LOCATION} To find the line:",
            commands=[TRACE],
            severity="error" if decisive else "warning",
            confidence="likely",
        )
    if lopsided := _lopsided_table(context):
        yield _undecided(lopsided, "may be the other ranks' stray contexts")


def _where_it_is(stray: Stray) -> str:
    process, size = stray.process, _mib(stray.size)
    if stray.is_worker:
        return f"A worker, {process.client.label}, has {size} there."
    who, home = process.label[:1].upper() + process.label[1:], process.home and process.home.label
    return f"{who} works on {home}, but has {size} on {stray.target.label}."


def _stray_claim(context: Context, target: Target, found: list[Stray]) -> Claim:
    remedies = []
    if any(not one.is_worker for one in found):
        remedies += [_SET_DEVICE, _MAP_LOCATION]
    if any(one.size > CONTEXT_AT_MOST for one in found):  # more than a context: a checkpoint
        remedies.reverse()
    if any(one.is_worker for one in found):
        remedies.append(_NO_CUDA_IN_WORKERS)
    ranked = all(one.process.client.rank is not None for one in found)
    watch, pids = context.evidence.watch, {one.process.client.pid for one in found}
    contexts = watch.figures.contexts if watch else []
    traced = [one for one in contexts if one.pid in pids and one.gpu == target.gpu.index]
    told = {one.pid for one in traced}
    untold = [one for one in found if not (one.is_worker and one.process.client.pid in told)]
    claim = Claim(
        f"{_mib(sum(one.size for one in found))} of {target.label} could be won back from "
        f"{count_text(len(found), 'stray context')}.",
        [ref(target)],
        action="fix-job",
        seen=[*map(_where_it_is, untold[:8]), *_quotes(target, [one.process for one in found])],
        advice=" ".join(remedies),
        confidence="confirmed" if ranked else "likely",
    )
    claim.seen += map(str, traced[:8])
    if not traced:
        claim.advice, claim.commands = f"{claim.advice} To find the line:", [TRACE]
    return claim


@Rule("memory-imbalance", "info", of_the_job=True, consults=("device.memory",))
def memory_imbalance(context: Context) -> Claims:
    """One GPU carries more of a job than the others, and so limits it.

    What was seen: Stray contexts aside, a job holds a fifth more on one GPU than on its others, and
    at least 512 MiB, and that GPU has the least room left.
    Why it matters: The fullest GPU caps the batch size.
    What to do: With one process, leave DataParallel for DistributedDataParallel. With ranks, move
    what only rank 0 does to the CPU.
    When this is wrong: A model that is split across GPUs may be uneven on purpose.
    Sources: PyTorch's notes on DataParallel.
    """
    everyone = processes(context)
    for members, held in jobs_across_gpus(everyone, strays(everyone)):
        homes = Counter(home for home, _ in {(one.home, one.client.rank) for one in members})
        is_planned = len(set(homes.values())) > 1 and all(
            one.client.rank is not None for one in members
        )
        if not is_planned and (heavy := _heaviest(held)):  # as under --ranks 0,0,1
            claim = _imbalance_claim(members, held, *heavy)
            claim.seen += _difference(context, heavy[0], held)
            yield claim
    if lopsided := _lopsided_table(context):
        yield _undecided(lopsided, "may be DataParallel's, or a heavier rank's")


def _heaviest(held: dict[Target, int]) -> tuple[Target, int] | None:
    """The GPU that holds far more than the others, and what they typically hold."""
    heavy = max(held, key=held.__getitem__)
    others = sorted(size for target, size in held.items() if target != heavy)
    usual = others[len(others) // 2]
    room = {target: memory.free for target in held if (memory := got(target.device.memory))}
    # A larger card that holds more, and still has as much room, limits nothing.
    tightest = heavy not in room or all(
        room[heavy] + 256 * MIB <= free for target, free in room.items() if target != heavy
    )
    lopsided = held[heavy] >= max(_LOPSIDED * others[-1], others[-1] + 512 * MIB)
    return (heavy, usual) if lopsided and tightest else None


def _difference(context: Context, heavy: Target, held: dict[Target, int]) -> list[str]:
    """What the trace shows on the heavy GPU beyond what the lightest has."""
    uses = context.evidence.watch.figures.processes if context.evidence.watch else []
    main = {use.gpu: use for use in sorted(uses, key=lambda use: use.peak_bytes) if use.memory}
    here, there = (main.get(one.gpu.index) for one in (heavy, min(held, key=held.__getitem__)))
    if not (here and there):
        return []
    more = {
        words: (getattr(here.memory, kind) or 0) - (getattr(there.memory, kind) or 0)
        for kind, words in KINDS.items()
    }
    parts = [f"{_mib(size)} of {words}" for words, size in more.items() if size >= _WORTH_NAMING]
    shared = {line.place for line in there.lines}
    own = [line for line in here.lines if line.place not in shared and line.bytes >= _WORTH_NAMING]
    found = [f"Beyond GPU {there.gpu}, it has {list_text(parts)}."] if parts else []
    return found + [f"There alone, {line.sentence}" for line in own[:2]]


def _imbalance_claim(
    members: list[Process], held: dict[Target, int], heavy: Target, usual: int
) -> Claim:
    excess, spanning = held[heavy] - usual, [p for p in members if len(p.memory.keys() & held) > 1]
    shares = list_text(f"{_mib(size)} on {target.label}" for target, size in held.items())
    there = [process for process in members if heavy in process.memory]
    claim = Claim("", [ref(heavy)], action="fix-job", confidence="likely")
    claim.seen = [f"The job holds {shares}.", *_quotes(heavy, there)]
    all_at_home_there = all(process.home == heavy for process in members)
    if spanning and all_at_home_there:
        claim.summary = (
            f"One process, {spanning[0].client.label}, holds {_mib(excess)} more on {heavy.label} "
            "than on its other GPUs, as DataParallel does."
        )
        claim.advice = (
            "DataParallel keeps the gradients, the optimiser's state and the gathered outputs on "
            f"the first GPU. DistributedDataParallel would need between {_mib(usual)} and "
            f"{_mib(held[heavy])} on each: it wins back the outputs, but every rank keeps the "
            "rest. "
            f"Sharding that too, with FSDP, could win back {_mib(excess - excess / len(held))}."
        )
    else:
        owner = max(there, key=lambda process: process.memory[heavy]).label
        claim.summary = f"On {heavy.label}, {owner} holds {_mib(excess)} more than the other ranks."
        claim.advice = (
            "That much could be won back. Look for what only that rank does: validation, an "
            "averaged copy of the model, gathering outputs or saving. Move it to the CPU, or "
            "share it."
        )
        if any(process.client.job is None for process in members):  # only their names are alike
            claim.summary = f"On {heavy.label}, {owner} holds {_mib(excess)} more than its like."
            claim.seen[0] = f"They hold {shares}."
            claim.advice = f"If they are ranks of one job: {claim.advice}"
            claim.confidence = "possible"
    return claim


def _lopsided_table(context: Context) -> tuple[Target, int] | None:
    """For a table with no processes: one of several GPUs at work stands out."""
    is_pasted = all(gpu.use_is_pasted for gpu in context.gpus if got(gpu.memory))
    if not is_pasted or any(usage.jobs or usage.ghostly for usage in context.usages.values()):
        return None
    memories = {target: got(target.device.memory) for target in context.targets}
    held = {target: one.used for target, one in memories.items() if one and one.used > GIB}
    heavy = _heaviest(held) if len(held) > 1 else None
    return heavy and (heavy[0], held[heavy[0]] - heavy[1])


def _undecided(lopsided: tuple[Target, int], meaning: str) -> Claim:
    target, excess = lopsided
    return Claim(
        f"{target.label} holds {_mib(excess)} more than the others, which {meaning}.",
        [ref(target)],
        action="none",
        seen=list(map(cite, target.gpu.quotes.get("memory", []))),
        advice="The text has no process list. While the job runs, this tells:",
        commands=["gpudoctor check --level passive"],
        severity="info",
        confidence="possible",
    )
