"""Leases: a device is a job's from when it is picked until the job ends.

Like a GPU's lock, a lease is an abstract socket name. The name says who holds it, and the kernel
lists all such names, so there is no file to go stale. Anyone can bind any name, so each part of
one is read within bounds.
"""

import os
import re
import socket
import time
from collections.abc import Mapping
from typing import NamedTuple

from gpudoctor.system.gpu_lock import bind, unbind
from gpudoctor.system.procfs import process, read_text

HOLDER_VARIABLE = "GPUDOCTOR_LEASE"  # tells a job's descendants whose leases are theirs
CHOICE_SECONDS = 60  # for which `pick` keeps its choice from other callers
UUID, IDENTITY, MEBIBYTES, MILLISECONDS = r"[\w-]+", r"\d{1,12}\.\d{1,9}", r"\d{1,7}", r"\d{1,13}"
_TERMS = rf"({UUID})/(sole|shared)/({IDENTITY})"
_held: dict[str, list[socket.socket]] = {}


class Listed(NamedTuple):
    uuid: str
    shared: bool
    pid: int | None  # None in another PID namespace
    ours: bool  # held by this process, or by the job that it is part of
    size: int = 0  # the bytes that its job may have there in all
    picked_at: float | None = None  # only for a choice, on the monotonic clock


def identity(pid: int | None = None) -> str:
    return f"{_namespace()}.{pid or os.getpid()}"


def pid_of(holder: str) -> int | None:
    space, _, pid = holder.partition(".")
    return int(pid) if space == _namespace() else None


def bound_names(*patterns: str) -> list[list[tuple[str, ...]]]:
    """For each pattern, the groups of every name that matches it."""
    table = read_text("/proc/net/unix") or ""
    found = (re.findall(rf"gpudoctor/{pattern}$", table, re.A | re.M) for pattern in patterns)
    return [list(dict.fromkeys(names)) for names in found]


def mebibytes(size: int) -> int:
    return min(-(-size >> 20), 9_999_999)


def listed(with_choices: bool = False) -> list[Listed]:
    """A choice is what `pick` has printed. It holds off other pickers, and no check or gate."""
    held, sizes, choices = bound_names(
        f"lease/{_TERMS}",
        rf"size/({UUID})/({IDENTITY})/({MEBIBYTES})",
        rf"pick/{_TERMS}/({MEBIBYTES})/({MILLISECONDS})",
    )
    if not (held or (with_choices and choices)):
        return []
    family, size_of = _family(), {(uuid, holder): size for uuid, holder, size in sizes}

    def lease(uuid: str, kind: str, holder: str, size: str, at: float | None = None) -> Listed:
        return Listed(uuid, kind == "shared", pid_of(holder), holder in family, int(size) << 20, at)

    found = [lease(uuid, kind, who, size_of.get((uuid, who), "0")) for uuid, kind, who in held]
    for uuid, kind, who, size, stamp in choices if with_choices else []:
        if 0 <= time.monotonic() - int(stamp) / 1000 < CHOICE_SECONDS:
            found.append(lease(uuid, kind, who, size, int(stamp) / 1000))
    return found


def own() -> list[Listed]:
    """Those in the name of this very process, and not of its job."""
    return [lease for lease in listed() if lease.pid == os.getpid()]


def _family() -> set[str]:
    me = process(os.getpid())
    pids = [me.pid, *me.ancestors()] if me else [os.getpid()]
    return {*map(identity, pids), os.environ.get(HOLDER_VARIABLE, "")}


def is_held(uuid: str) -> bool:
    """By this very process."""
    return uuid in _held


def take(
    uuids: list[str], shared: bool, sizes: Mapping[str, int] | None = None, beside_any: bool = False
) -> bool:
    """All or none, and without waiting, so that two takers cannot deadlock.

    The names are bound first and the rivals listed after, so of two takers one at least sees the
    other. A caller must check for room in the same order.
    """
    inherited = [lease.uuid for lease in listed() if lease.ours]
    taken: list[str] = []
    kept = False
    try:
        for uuid in sorted(uuids):
            tokens: list[socket.socket] = []
            if _held.setdefault(uuid, tokens) is not tokens:  # another thread has it
                return False
            taken.append(uuid)
            # Exclusive takers share one name, so the kernel lets only one win.
            names = [] if shared else [f"sole/{uuid}/{inherited.count(uuid)}"]
            for name in names + _names(uuid, shared, identity(), (sizes or {}).get(uuid, 0)):
                if (token := bind(name)) is None:
                    return False
                tokens.append(token)
        rivals = (one for one in listed() if not one.ours and not (shared and one.shared))
        kept = beside_any or not any(rival.uuid in uuids for rival in rivals)
        return kept
    finally:
        if not kept:
            release(taken)


def _names(uuid: str, shared: bool, holder: str, size: int) -> list[str]:
    """The size comes first, so that nobody sees the lease without it."""
    sized = [f"size/{uuid}/{holder}/{mebibytes(size)}"] if size else []
    return [*sized, f"lease/{uuid}/{'shared' if shared else 'sole'}/{holder}"]


def copies_for(pid: int) -> list[socket.socket]:
    """This process's leases in the name of that one, where it has none yet."""
    holder = identity(pid)
    names = (name for one in own() for name in _names(one.uuid, one.shared, holder, one.size))
    return list(filter(None, map(bind, names)))


def choices_for(pid: int, sizes: Mapping[str, int]) -> list[socket.socket]:
    """This process's leases, as the choice of that one."""
    names = (
        f"pick/{one.uuid}/{'shared' if one.shared else 'sole'}/{identity(pid)}"
        f"/{mebibytes(sizes.get(one.uuid, 0))}/{int(time.monotonic() * 1000)}"
        for one in own()
    )
    return list(filter(None, map(bind, names)))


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
