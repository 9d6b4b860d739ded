"""Memory that a lease has promised to a job is not free, even before the job has taken it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpudoctor.diagnosis.occupancy.usage import Usage
from gpudoctor.model.gpu import Client, LeaseHolder, Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text, size_text


class Room(NamedTuple):
    unused: int
    promised: int  # of that
    holders: list[LeaseHolder]

    @property
    def free(self) -> int:
        return self.unused - self.promised

    def __str__(self) -> str:
        text = f"{size_text(self.free)} is free"
        if self.promised:
            who = list_text((holder.label for holder in self.holders), most=3)
            text += f" beside the {size_text(self.promised)} that is promised to {who}"
        return text


def clients_of(pid: int | None, target: Target) -> list[Client]:
    """The processes of a lease's job. Those that cannot be traced to it count as another's."""
    clients = got(target.device.clients) or []
    return [one for one in clients if pid and pid in (one.pid, *one.ancestors)]


def held_by(pid: int | None, target: Target) -> int:
    return sum(client.memory or 0 for client in clients_of(pid, target))


def room_on(target: Target, usage: Usage, leases: Iterable[LeaseHolder]) -> Room | None:
    memory = got(target.device.memory)
    if memory is None:
        return None
    # Another gpudoctor's test has all the memory, but only for a moment.
    testing = usage.unexplained + sum(one.memory or 0 for one in usage.testers)
    unused = min(memory.total, memory.free + (testing if usage.testers else 0))
    sizes: Counter[int | None] = Counter()
    holders = {}
    for lease in (one for one in leases if one.size):
        sizes[lease.pid] += lease.size
        holders[lease.pid] = lease
    if sizes:  # a job may have allocated between the readings of the memory and of its processes
        listed = sum(job.memory or 0 for job in usage.jobs)
        unused = max(0, min(unused, memory.total - (memory.reserved or 0) - listed))
    owed = {pid: size - held_by(pid, target) for pid, size in sizes.items()}
    owed = {pid: size for pid, size in owed.items() if size > 0}
    return Room(unused, min(unused, sum(owed.values())), [holders[pid] for pid in owed])
