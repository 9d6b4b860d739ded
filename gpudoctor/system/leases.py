"""Leases: a device is a job's from when it is picked until the job ends.

Like a GPU's lock, a lease is an abstract socket name. The name says who holds it, and the kernel
lists all such names, so there is no file to go stale or to be tampered with.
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
    pids = [me.pid, *me.ancestors()] if me else [os.getpid()]
    family = {f"{here}.{pid}" for pid in pids}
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
    inherited = [lease.uuid for lease in listed() if lease.ours]
    taken: list[str] = []
    kept = False
    try:
        for uuid in sorted(uuids):
            tokens: list[socket.socket] = []
            if _held.setdefault(uuid, tokens) is not tokens:  # another thread has it
                return False
            taken.append(uuid)
            for name in _names(uuid, shared, depth=inherited.count(uuid)):
                if (token := bind(name)) is None:
                    return False
                tokens.append(token)
        rivals = (one for one in listed() if not one.ours and not (shared and one.shared))
        kept = not any(rival.uuid in uuids for rival in rivals)
        return kept
    finally:
        if not kept:
            release(taken)


def _names(uuid: str, shared: bool, depth: int) -> list[str]:
    """The socket names to bind. Exclusive takers share one, so the kernel lets only one win."""
    if shared:
        return [f"lease/{uuid}/shared/{identity()}"]
    return [f"sole/{uuid}/{depth}", f"lease/{uuid}/sole/{identity()}"]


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
