"""NCCL RAS's status as text. It has counts only where they differ, and names only the minority."""

import re
import zlib
from collections import defaultdict

from gpudoctor.collectives.lags import Lag, missing, operation_name, standing_of
from gpudoctor.model.collectives import Rank, Standing

Key = tuple[str, int, str]  # host, PID and device
Counts = dict[int, tuple[int, list[Key]]]  # by count: how many ranks have it, and those named
_LAUNCHED = r"(?:launched up to operation (?P<{}>\d{{1,15}})|not launched any operations)"
# Of text whose white space has been made single spaces, so that wrapped lines do not matter.
_PART = re.compile(
    r"#\d{1,6}-\d{1,6} \(\w{16}\) (?P<section>MISMATCH|INCOMPLETE|ERROR)"
    r"|ranks have different (?:(?P<operation>\w{1,20}) operation counts|(?P<status>status))"
    rf"|\b(?P<several>\d{{1,7}}) ranks have {_LAUNCHED.format('theirs')}"
    rf"|Rank (?P<rank>\d{{1,7}}) (?P<alone>has {_LAUNCHED.format('its')} )?-- "
    r"GPU (?P<gpu>\d{1,3})(?: \(NVML \d{1,3}\))? managed by process (?P<pid>\d{1,9}) "
    r"on node (?P<host>[\w.:%-]{1,64})"
    r"|Missing communicator data from (?P<missing>\d{1,7}) rank"
    r"|The missing ranks?: (?P<bare>\d{1,7}(?:,\d{1,7}){0,999})"  # 2.24 and 2.25
)
_TOTAL = re.compile(r"per process \(total\) \(total\)(?: [\d-]{1,15}){4} (\d{1,7})\b")
_SKEW = re.compile(r"Communicators\.\.\. \((\d{1,4}\.\d{1,3})s\)")


def read_text(text: str) -> Standing:
    """Raises ValueError if it is no such status."""
    text = " ".join(text.split())
    tables: list[tuple[str, Counts]] = []
    numbers: dict[Key, dict[int, int]] = defaultdict(dict)  # by the table that gives each
    gone: dict[Key, int] = {}
    bare: list[int] = []
    mode, count, most_missing, failing = "", 0, 0, "considered dead" in text
    for part in _PART.finditer(text):
        if part["section"] or part["status"]:
            mode = part["section"] or ""
            failing |= mode == "ERROR"
        elif part["missing"]:
            most_missing = max(most_missing, int(part["missing"]))
        elif part["bare"]:
            bare = bare or list(map(int, part["bare"].split(",")))
        elif part["operation"]:
            mode = "counts"
            tables.append((operation_name(part["operation"]), {}))
        elif part["several"] and mode == "counts":
            tables[-1][1][count := int(part["theirs"] or 0)] = (int(part["several"]), [])
        elif part["rank"]:
            key = (part["host"], int(part["pid"]), part["gpu"])
            if mode == "INCOMPLETE":
                gone.setdefault(key, int(part["rank"]))  # the largest communicator comes first
            elif mode == "counts":
                count = int(part["its"] or 0) if part["alone"] else count
                tables[-1][1].setdefault(count, (1, []))[1].append(key)
                numbers[key][len(tables) - 1] = int(part["rank"])
    if not (tables or most_missing or _SKEW.search(text)):
        raise ValueError("it has no table of communicators")
    sizes = [sum(total for total, _ in counts.values()) for _, counts in tables]
    size = int(total[1]) if (total := _TOTAL.search(text)) else max(sizes, default=0)

    def describe(key: Key) -> Rank:
        in_the_world = (number for table, number in numbers[key].items() if sizes[table] >= size)
        return Rank(next(in_the_world, None), key[1], key[0])

    lags = [_lag(operation, counts) for operation, counts in tables if len(counts) > 1]
    standing = standing_of(lags, size, describe)
    if most_missing:
        ranks = [Rank(number, pid, host) for (host, pid, _), number in gone.items()]
        ranks = ranks or list(map(Rank, bare))
        standing = missing(ranks, max(most_missing, len(ranks)), size)
    standing.failing, standing.mark = failing, str(zlib.crc32(repr(tables).encode()))
    standing.skew = float(skew[1]) if (skew := _SKEW.search(text)) else 0.0
    return standing


def _lag(operation: str, counts: Counts) -> Lag[Key]:
    least, *others = sorted(counts)
    total, behind = counts[least]
    ahead = [key for count in others for key in counts[count][1]]
    lag = Lag(operation, least + 1, others[-1] - least, behind, ahead)
    lag.unnamed_behind = max(0, total - len(behind))
    lag.unnamed_ahead = max(0, sum(counts[count][0] for count in others) - len(ahead))
    return lag
