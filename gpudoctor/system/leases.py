"""Leases: a device is a job's from when it is picked until the job ends.

Like a turn, a lease is an abstract socket name. The name says who holds it, and the kernel lists
all such names, so there is no file to go stale or to be tampered with.
"""

import os
import re
import socket
from typing import NamedTuple

from gpudoctor.system.gpu_lock import bind, unbind
from gpudoctor.system.procfs import process, read_text

HOLDER_VARIABLE = "GPUDOCTOR_LEASE"  # tells a job's descendants whose leases are theirs
_NAME = re.compile(r"gpudoctor/lease/([\w-]+)/(sole|shared)/(\d{1,12})\.(\d{1,9})$", re.A | re.M)
_held: dict[str, list[socket.socket]] = {}


class Listed(NamedTuple):
    uuid: str
    shared: bool
    pid: int | None  # None in another PID namespace
    ours: bool  # held by this process, or by the job that it is part of


def identity() -> str:
    return f"{_namespace()}.{os.getpid()}"


def listed() -> list[Listed]:
    names = _NAME.findall(read_text("/proc/net/unix") or "")
    if not names:
        return []
    here, me = _namespace(), process(os.getpid())
    family = {f"{here}.{pid}" for pid in (os.getpid(), *(me.ancestors() if me else ()))}
    family.add(os.environ.get(HOLDER_VARIABLE, ""))
    return [
        Listed(
            uuid, kind == "shared", int(pid) if space == here else None, f"{space}.{pid}" in family
        )
        for uuid, kind, space, pid in dict.fromkeys(names)
    ]


def obstacles(shared: bool) -> dict[str, Listed]:
    """By UUID, the leases that stand in the way of a new one. A job may divide up its own."""
    return {
        lease.uuid: lease
        for lease in listed()
        if (lease.uuid in _held or not lease.ours) and not (shared and lease.shared)
    }


def take(uuids: list[str], shared: bool) -> bool:
    """All or none, and without waiting, so that two takers cannot deadlock."""
    taken: list[str] = []
    depths = [lease.uuid for lease in listed() if lease.ours]
    try:
        for uuid in sorted(uuids):
            tokens: list[socket.socket] = []
            if _held.setdefault(uuid, tokens) is not tokens:
                break
            taken.append(uuid)
            names = [f"lease/{uuid}/{'shared' if shared else 'sole'}/{identity()}"]
            if not shared:  # the list is no snapshot, so let the kernel decide between sole takers
                names.insert(0, f"sole/{uuid}/{depths.count(uuid)}")
            while names and (token := bind(names[0])):
                tokens.append(token)
                del names[0]
            if names:
                break
        else:
            rivals = (one for one in listed() if not one.ours and not (shared and one.shared))
            if not any(rival.uuid in uuids for rival in rivals):
                taken = []
                return True
        return False
    finally:
        release(taken)


def release(uuids: list[str]) -> None:
    for uuid in uuids:
        for token in reversed(_held.pop(uuid, [])):
            unbind(token)


def descriptors() -> list[int]:
    return [token.fileno() for tokens in _held.values() for token in tokens]


def _namespace() -> str:
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "0"


# A fork has none of the sockets, so a DataLoader worker that outlives its parent keeps no lease.
os.register_at_fork(after_in_child=_held.clear)
