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


class _Status:
    """What the parts of the text say, taken in their order."""

    def __init__(self) -> None:
        self.tables: list[tuple[str, Counts]] = []
        self.numbers: dict[Key, dict[int, int]] = defaultdict(dict)  # by the table that gives each
        self.gone: dict[Key, int] = {}
        self.bare: list[int] = []
        self.most_missing, self.has_an_error = 0, False
        self._section, self._count = "", 0

    def add(self, part: re.Match[str]) -> None:
        if part["section"] or part["status"]:
            self._section = part["section"] or ""
            self.has_an_error |= self._section == "ERROR"
        elif part["missing"]:
            self.most_missing = max(self.most_missing, int(part["missing"]))
        elif part["bare"]:
            self.bare = self.bare or list(map(int, part["bare"].split(",")))
        elif part["operation"]:
            self._section = "counts"
            self.tables.append((operation_name(part["operation"]), {}))
        elif part["several"] and self._section == "counts":
            self._count = int(part["theirs"] or 0)
            self.tables[-1][1][self._count] = (int(part["several"]), [])
        elif part["rank"]:
            key = (part["host"], int(part["pid"]), part["gpu"])
            if self._section == "INCOMPLETE":
                self.gone.setdefault(key, int(part["rank"]))  # the largest communicator is first
            elif self._section == "counts":
                self._count = int(part["its"] or 0) if part["alone"] else self._count
                self.tables[-1][1].setdefault(self._count, (1, []))[1].append(key)
                self.numbers[key][len(self.tables) - 1] = int(part["rank"])


def read_text(text: str) -> Standing:
    """Raises ValueError if it is no such status."""
    text, status = " ".join(text.split()), _Status()
    for part in _PART.finditer(text):
        status.add(part)
    tables, skew = status.tables, _SKEW.search(text)
    if not (tables or status.most_missing or skew):
        raise ValueError("it has no table of communicators")
    sizes = [sum(total for total, _ in counts.values()) for _, counts in tables]
    size = int(total[1]) if (total := _TOTAL.search(text)) else max(sizes, default=0)

    def describe(key: Key) -> Rank:
        in_the_world = (rank for table, rank in status.numbers[key].items() if sizes[table] >= size)
        return Rank(next(in_the_world, None), key[1], key[0])

    lags = [_lag(operation, counts) for operation, counts in tables if len(counts) > 1]
    standing = standing_of(lags, size, describe)
    if status.most_missing:
        ranks = [Rank(number, pid, host) for (host, pid, _), number in status.gone.items()]
        ranks = ranks or list(map(Rank, status.bare))
        standing = missing(ranks, max(status.most_missing, len(ranks)), size)
    standing.failing = status.has_an_error or "considered dead" in text
    standing.mark = str(zlib.crc32(repr(tables).encode()))
    standing.skew = float(skew[1]) if skew else 0.0
    return standing


def _lag(operation: str, counts: Counts) -> Lag[Key]:
    least, *others = sorted(counts)
    total, behind = counts[least]
    ahead = [key for count in others for key in counts[count][1]]
    lag = Lag(operation, least + 1, others[-1] - least, behind, ahead)
    lag.unnamed_behind = max(0, total - len(behind))
    lag.unnamed_ahead = max(0, sum(counts[count][0] for count in others) - len(ahead))
    return lag
