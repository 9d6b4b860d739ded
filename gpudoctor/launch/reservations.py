"""Reserving memory with a lease, and leaving a choice or a lease to the process that asked."""

import os
import random
import sys
import time

from gpudoctor.collect.occupancy import lease_holder
from gpudoctor.diagnosis.occupancy.promises import held_by, room_on
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.launch.command import keep_open, keep_open_for
from gpudoctor.model.report import Report
from gpudoctor.system import leases
from gpudoctor.system.procfs import process, read_guarded

RACES = 50  # for a lease, that a request may lose in a row


def give_way() -> None:
    """Two that have each seen the other's lease both let go, and must not come back together."""
    time.sleep(random.SystemRandom().uniform(0, 0.02))


def sizes_for(pid: int, report: Report, min_free: int | None) -> dict[str, int]:
    """By UUID, what that process's job may have in all. It may have some memory there already."""
    targets = report.evidence.targets if min_free else []
    return {one.device.uuid or "": (min_free or 0) + held_by(pid, one) for one in targets}


def reserve(gate: Report) -> bool:
    """Keep what a gate has asked for and found: its idle GPUs, or its free memory on each."""
    request = gate.evidence.request
    uuids = [target.device.uuid for target in gate.evidence.targets if target.device.uuid]
    sizes, shared = sizes_for(os.getpid(), gate, request.min_free), not request.require_idle
    for _ in range(RACES // 10):
        if leases.take(uuids, shared, sizes, beside_any=shared):
            if _still_has_room(gate):
                return True
            leases.release(uuids)
        give_way()
    return False


def _still_has_room(gate: Report) -> bool:
    others = [lease for lease in leases.listed() if not lease.ours]
    for target in gate.evidence.targets:
        holders = (lease_holder(one) for one in others if one.uuid == target.device.uuid)
        room = room_on(target, usage_of(gate.evidence, target), holders)
        if room and room.promised and room.free < (gate.evidence.request.min_free or 0):
            return False
    return True


def keep_choice(report: Report) -> None:
    """Keep this process's GPUs from other pickers, while its caller starts a job on them."""
    if os.getpid() == 1:  # nothing outlives it
        return
    caller = _caller()
    sized = {one.uuid: one.size for one in leases.own() if one.size}
    sizes = {
        uuid: sized[uuid] + held_by(caller, target)
        for target in report.evidence.targets
        if (uuid := target.device.uuid) in sized
    }
    tokens = leases.choices_for(caller, sizes)
    keep_open_for([token.fileno() for token in tokens], leases.CHOICE_SECONDS)


def _caller() -> int:
    """The script that wants the choice, and not a wrapper such as `timeout` or `uv run`."""
    me, own = process(os.getpid()), "\0".join(["", *sys.argv[1:], ""])
    for pid in me.ancestors() if me else []:
        if not (read_guarded(f"/proc/{pid}/cmdline") or "").endswith(own):
            return pid
    return os.getpid()


def leave_leases_to(pid: int) -> None:
    """They last until that process ends, and count as its descendants' own."""
    tokens = leases.copies_for(pid)
    keep_open([token.fileno() for token in tokens], pid)
