"""NCCL RAS's status as JSON, which it offers from 2.28 on. The text is untrusted."""

import json
import re
import zlib
from typing import Any

from gpudoctor.collectives.lags import Lag, lag_in, missing, operation_name, standing_of
from gpudoctor.model.collectives import Rank, Standing

Key = tuple[str, int, int]  # host, PID and device
_IN_PROGRESS = 7  # among ncclResult_t
# NCCL 2.28.9 leaves this comma out for a missing rank.
_NO_COMMA = re.compile(r'("nvml_dev": *-?\d+)(?=\s*"status")')


def read_json(text: str) -> tuple[Standing, set[int]]:
    """The standing, and every PID in it. Raises ValueError if it is no such status."""
    try:
        mended = _NO_COMMA.sub(r"\1,", text) if '"unresponsive"' in text else text
        return _read(json.JSONDecoder().raw_decode(mended.lstrip())[0])
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(type(error).__name__) from None


def _read(status: Any) -> tuple[Standing, set[int]]:
    numbers: dict[Key, int] = {}  # in the largest communicator that has it
    lags: list[Lag[Key]] = []
    gone: dict[Key, None] = {}
    totals, failing = [], False
    for group in sorted(status["communicators"], key=lambda one: -one["size"]):
        ranks, absent = {_key(one): one for one in group["ranks"]}, group.get("missing_ranks", [])
        for one in (*ranks.values(), *absent):
            numbers.setdefault(_key(one), _whole(one["rank"]))
        states = [one["status"] for one in ranks.values()]
        if all(one["finalize_called"] or one["destroy_flag"] for one in states):
            continue
        failing |= any(one["async_error"] not in (0, _IN_PROGRESS) for one in states)
        for one in absent:  # others have only left this communicator, or not joined it yet
            if one["status"]["unresponsive"] or one["status"]["considered_dead"]:
                gone[_key(one)] = None
        for name in next(iter(ranks.values()))["collective_counts"]:
            counts = {key: _whole(one["collective_counts"][name]) for key, one in ranks.items()}
            totals.append((str(group["hash"]), name, sum(counts.values())))
            lags += filter(None, [lag_in(operation_name(name), counts)])

    def describe(key: Key) -> Rank:
        return Rank(numbers[key], key[1], key[0])

    standing = standing_of(lags, len(numbers), describe)
    if gone:
        standing = missing(list(map(describe, gone)), len(gone), len(numbers))
    standing.failing, standing.mark = failing, str(zlib.crc32(repr(sorted(totals)).encode()))
    skew = float(status.get("ras", {}).get("collection_time_sec", 0))
    standing.skew = skew if 0 < skew < 1e4 else 0.0
    return standing, {pid for _, pid, _ in numbers}


def _key(rank: Any) -> Key:
    return str(rank["host"])[:64], _whole(rank["pid"]), rank["cuda_dev"]


def _whole(value: object) -> int:
    if type(value) is not int or not -1 <= value < 2**62:
        raise TypeError
    return value
