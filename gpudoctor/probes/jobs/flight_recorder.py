"""Unpickling one of torch's flight-recorder dumps.

No class or function is ever looked up, so a file cannot run code. It can still ask for any amount
of memory or time, which is why this is done in a worker.
"""

import gc
import json
import pickle
import resource
from statistics import median
from typing import Any, NoReturn

from gpudoctor.probes.records import Dump, Frame, GroupTrace

_MOST_MEMORY = 4 << 30
_RECENT = 200  # collectives of a group whose waits are compared
_ENOUGH_WAITS = 8


class _NamesCode(Exception):
    pass


class _BuiltInsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _NamesCode


_groups_sent: set[tuple[str, str]] = set()


def read(reply: Dump, path: str) -> None:
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    most = _MOST_MEMORY if hard == resource.RLIM_INFINITY else min(hard, _MOST_MEMORY)
    resource.setrlimit(resource.RLIMIT_AS, (most, hard))
    gc.disable()  # it would triple the time, and a dump has no cycles
    try:
        with open(path, "rb", buffering=1 << 20) as file:
            _summarise(reply, _BuiltInsOnly(file).load())
    except _NamesCode:
        reply.why = "it is a pickle that names code, which no flight-recorder dump does"
    except Exception:  # a damaged pickle can raise nearly anything
        reply.why = "it is a flight-recorder dump that is damaged or cut short"


def _summarise(reply: Dump, dump: Any) -> None:
    entries = dump.get("entries", [])
    if any("seq_id" in entry for entry in entries[:1]):
        reply.why = "it is a flight-recorder dump of a torch before 2.4, which is too old to read"
        return
    by_group: dict[str, list[Any]] = {}
    for entry in entries:
        if not entry.get("is_p2p"):
            by_group.setdefault(entry["process_group"][0], []).append(entry)
    configs = dump.get("pg_config", {})
    # gloo files the ranks of every group under no name, so they are certain only for a single one.
    unnamed = configs.get("", {}) if len(by_group) == 1 else {}
    reply.groups = [_group(name, own, configs.get(name, unnamed)) for name, own in by_group.items()]
    reply.in_a_transfer = any(one.get("is_p2p") and _is_pending(one) for one in entries)
    frames = entries[-1].get("frames", [])[:200] if entries else []
    reply.frames = [Frame(file=one["filename"][-300:], line=one["line"]) for one in frames]


def _is_pending(entry: Any) -> bool:
    # torch learns a state from CUDA's events, which gloo does not have.
    is_done_by_gloo = entry["profiling_name"].startswith("gloo:") and entry.get("retired")
    return entry["state"] != "completed" and not is_done_by_gloo


def _group(name: str, entries: list[Any], config: Any) -> GroupTrace:
    # Only the last of a coalesced batch is ever seen to end.
    done = max((one["collective_seq_id"] for one in entries if not _is_pending(one)), default=-1)
    pending = next((one for one in entries if one["collective_seq_id"] > done), None)
    call = pending or entries[-1]
    waits = [
        (ended - one["time_created_ns"]) / 1e9
        for one in entries[-_RECENT:]
        if (ended := one.get("time_discovered_completed_ns"))
    ]
    members = config.get("ranks", "[]")
    is_new = (name, members) not in _groups_sent  # or a thousand ranks each list a thousand
    _groups_sent.add((name, members))
    shapes = " and ".join("x".join(f"{n:d}" for n in one[:8]) for one in call["input_sizes"][:4])
    return GroupTrace(
        name=name[:80],
        members=json.loads(members) if is_new else [],
        launched=entries[-1]["collective_seq_id"],
        pending=pending and pending["collective_seq_id"],
        operation=call["profiling_name"][:80],
        shapes=" ".join([shapes[:80], *(one[:20] for one in call.get("input_dtypes", [])[:1])]),
        wait=median(waits) if len(waits) >= _ENOUGH_WAITS else None,
    )
