"""Draining a node without passing the cap, however many nodes decide at once."""

import random
import time
from contextlib import suppress
from subprocess import TimeoutExpired

from gpudoctor.hooks.service.decision import cap
from gpudoctor.hooks.service.keeper import Answer, over_the_cap
from gpudoctor.hooks.service.reasons import Reason
from gpudoctor.hooks.slurm.scontrol import PATIENCE, Settings, SlurmNode, read_nodes, scontrol

# Slurm lets only one reservation have a name, and removes it at its end, so it serves as a lock.
_LOCK = "ReservationName=gpudoctor-cap"
_TERMS = ("StartTime=now", "Duration=1", "Users=root", "Flags=IGNORE_JOBS,OVERLAP")


def drain(settings: Settings, reason: Reason) -> None:
    scontrol(settings, "update", f"NodeName={settings.node}", "State=DRAIN", f"Reason={reason}")


def drain_within_the_cap(settings: Settings, reason: Reason, dry_run: bool) -> Answer:
    until, has_the_lock = time.monotonic() + PATIENCE, False
    try:
        while True:
            nodes = read_nodes(settings)
            if any(one.name == settings.node and one.drained for one in nodes):
                return Answer()  # someone was quicker, and their reason stays
            limit = cap(sum(one.gpus > 0 for one in nodes))
            limit = limit if settings.max_nodes is None else settings.max_nodes
            wait = (len(nodes) / 100) ** 2
            if _drained_by_us(nodes) >= limit:
                return over_the_cap(limit, wait)
            if dry_run:
                return Answer(wait=wait)
            if has_the_lock or len(nodes) <= limit:
                drain(settings, reason)
                return Answer()
            try:
                scontrol(settings, "create", _LOCK, f"Nodes={settings.node}", *_TERMS)
                has_the_lock = True
            except RuntimeError as error:
                is_taken = "duplicate" in str(error).lower()
                if not is_taken and _drain_without_the_lock(settings, reason, limit):
                    return Answer()
                if time.monotonic() > until:
                    return Answer("Other nodes are being drained, so it will ask again.")
                time.sleep(random.uniform(0.05, 0.5 + len(nodes) / 500))
    finally:
        if has_the_lock:
            with suppress(RuntimeError, TimeoutExpired):
                scontrol(settings, "delete", _LOCK)


def _drain_without_the_lock(settings: Settings, reason: Reason, limit: int) -> bool:
    """Of the nodes that stay drained, the last to count has seen all the others."""
    drain(settings, reason)
    is_within = False
    try:
        is_within = _drained_by_us(read_nodes(settings)) <= limit
    finally:
        if not is_within:
            scontrol(settings, "update", f"NodeName={settings.node}", "State=UNDRAIN")
    return is_within


def _drained_by_us(nodes: list[SlurmNode]) -> int:
    return sum(one.drained and Reason.parse(one.reason) is not None for one in nodes)
