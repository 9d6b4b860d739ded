"""Draining a node without passing the cap, however many nodes decide at once."""

import random
import time
from contextlib import suppress
from subprocess import TimeoutExpired

from gpudoctor.hooks.service.decision import cap
from gpudoctor.hooks.service.keeper import Answer, over_the_cap
from gpudoctor.hooks.service.reasons import Reason
from gpudoctor.hooks.slurm.scontrol import Settings, read_nodes, scontrol

# Slurm lets only one reservation have a name, and removes it at its end, so it serves as a lock.
_LOCK = "ReservationName=gpudoctor-cap"
_TERMS = ("StartTime=now", "Duration=1", "Users=root", "Flags=IGNORE_JOBS,OVERLAP")


def drain(settings: Settings, reason: Reason, seconds: float) -> None:
    change = (f"NodeName={settings.node}", "State=DRAIN", f"Reason={reason}")
    scontrol(settings, "update", *change, seconds=seconds)


def drain_within_the_cap(
    settings: Settings, reason: Reason, dry_run: bool, seconds: float
) -> Answer:
    until, has_the_lock, counts_alone = time.monotonic() + seconds, False, False
    try:
        while True:
            nodes = read_nodes(settings, seconds)
            if any(one.name == settings.node and one.drained for one in nodes):
                return Answer()  # someone was quicker, and their reason stays
            limit = cap(sum(one.gpus > 0 for one in nodes))
            limit = limit if settings.max_nodes is None else settings.max_nodes
            wait = (len(nodes) / 100) ** 2
            if sum(one.drained and Reason.parse(one.reason) is not None for one in nodes) >= limit:
                return over_the_cap(limit, wait)
            if dry_run:
                return Answer(wait=wait)
            if has_the_lock or counts_alone or len(nodes) <= limit:
                drain(settings, reason, seconds)
                return Answer()
            try:
                scontrol(
                    settings, "create", _LOCK, f"Nodes={settings.node}", *_TERMS, seconds=seconds
                )
                has_the_lock = True
            except RuntimeError as error:
                # Where reservations cannot be made, a bad node must be drained all the same.
                counts_alone = "duplicate" not in str(error).lower()
                if time.monotonic() > until and not counts_alone:
                    return Answer("Other nodes are being drained, so it will ask again.")
                time.sleep(0 if counts_alone else random.uniform(0.05, 0.5 + len(nodes) / 500))
    finally:
        if has_the_lock:
            with suppress(RuntimeError, TimeoutExpired):
                scontrol(settings, "delete", _LOCK, seconds=seconds)
