"""Which process belongs on which GPU, and which job it is part of."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.model.gpu import CONTEXT_AT_MOST, DATA_WORKER, Client, Target

_STARTED_TOGETHER = 120  # seconds; a server may fork unrelated work for days
_NEARBY_PIDS = 1000


@dataclass(eq=False)
class Process:
    client: Client
    memory: dict[Target, int] = field(default_factory=dict)
    home: Target | None = None
    loads_data: bool = False  # it is a DataLoader's worker

    @property
    def label(self) -> str:
        rank = self.client.rank
        return self.client.label if rank is None else f"rank {rank} (PID {self.client.pid})"

    @property
    def largest(self) -> int:
        return max(self.memory.values())


class Stray(NamedTuple):
    process: Process
    target: Target
    is_worker: bool = False

    @property
    def size(self) -> int:
        return self.process.memory[self.target]


def processes(context: Context) -> list[Process]:
    """As they were when a watched job held most, or else as they are."""
    found: dict[int, Process] = {}
    traced = context.evidence.watch.figures.contexts if context.evidence.watch else []
    workers = {one.pid for one in traced if one.in_a_worker}
    for target, usage in context.fullest.usages.items():
        for client in usage.jobs:
            if client.memory is not None and client.kind == "compute" and not client.is_mps_server:
                found.setdefault(client.pid, Process(client)).memory[target] = client.memory
    crowd = Counter(target for process in found.values() for target in process.memory)
    for process in found.values():
        process.loads_data = process.client.name == DATA_WORKER or process.client.pid in workers
        # Before a rank has allocated, all its contexts are alike; its own GPU is the emptier one.
        largest = [t for t, size in process.memory.items() if size >= 0.95 * process.largest]
        process.home = min(largest, key=crowd.__getitem__)
    return [process for process in found.values() if process.largest]


def same_job(one: Process, other: Process) -> bool:
    a, b = one.client, other.client
    if a.job is None or b.job is None:  # pasted, or in another PID namespace
        return a.name == b.name and abs(a.pid - b.pid) < _NEARBY_PIDS
    ranked = a.rank is not None or b.rank is not None
    related = a.pid in b.ancestors or b.pid in a.ancestors
    together = abs((a.started or 0) - (b.started or 0)) < _STARTED_TOGETHER
    return related or (a.job == b.job and (ranked or together))


def strays(everyone: list[Process]) -> list[Stray]:
    found = []
    for process in everyone:
        homes = {
            other.home for other in everyone if other is not process and same_job(process, other)
        }
        for target, size in process.memory.items():
            is_context = size <= CONTEXT_AT_MOST
            if target in homes:  # with a checkpoint loaded there, it can be large
                astray = is_context or size <= process.largest / 2
            else:
                astray = is_context and size <= 0.15 * process.largest
            if astray and size and target != process.home:  # a peer's mapping takes no memory
                found.append(Stray(process, target))
    return found + _stray_workers(everyone)


def _stray_workers(everyone: list[Process]) -> list[Stray]:
    small = [p for p in everyone if len(p.memory) == 1 and p.largest <= CONTEXT_AT_MOST]
    by_pid, found = {process.client.pid: process for process in everyone}, []
    for worker in small:
        parent = next((by_pid[pid] for pid in worker.client.ancestors if pid in by_pid), None)
        # Lightning's first rank is the parent of the others, which have ranks of their own.
        own_rank = parent and worker.client.rank not in (None, parent.client.rank)
        if worker.client.job is None:
            astray = _crowds_one_rank(worker, small, everyone)
        else:
            is_away = bool(parent and parent.home != worker.home and not own_rank)
            beside_a_rank = any(p.home == worker.home for p in everyone if p not in small)
            is_dwarfed = bool(parent and parent.largest > 2 * worker.largest)
            astray = is_away and (beside_a_rank or is_dwarfed)
        if (astray or worker.loads_data) and worker.home:
            found.append(Stray(worker, worker.home, is_worker=True))
    return found


def _crowds_one_rank(worker: Process, small: list[Process], everyone: list[Process]) -> bool:
    """Where parents are unknown: whether a job's small processes all sit on one of its GPUs."""
    ranks = {p.home for p in everyone if p.largest > 2 * worker.largest and same_job(worker, p)}
    beside = [other.home for other in small if same_job(worker, other)]
    return (
        len(ranks) > 1
        and worker.home in ranks
        and set(beside) == {worker.home}
        and len(beside) >= len(ranks) - 1
    )


def jobs_across_gpus(
    everyone: list[Process], astray: list[Stray]
) -> list[tuple[list[Process], dict[Target, int]]]:
    """Each job's processes, and what it rightly holds on each GPU."""
    groups: list[list[Process]] = []
    for process in everyone:
        group = next((group for group in groups if same_job(group[0], process)), None)
        if group is None:
            groups.append(group := [])
        group.append(process)
    misplaced, found = {(stray.process, stray.target) for stray in astray}, []
    for group in groups:
        held: dict[Target, int] = defaultdict(int)
        for process in group:
            for target, size in process.memory.items():
                if (process, target) not in misplaced:
                    held[target] += size
        if len(held) > 1:
            found.append((group, dict(held)))
    return found
