"""How far each rank had come, from the lines of torch's watchdog and its desync report."""

import re
from collections import defaultdict

from gpudoctor.collectives.lags import MOST_NAMED, lag_in, operation_name, standing_of
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.model.collectives import Rank, Standing
from gpudoctor.text.chunk import Joined, LogChunk
from gpudoctor.text.quote import Quote

# All of these are matched with the white space taken out, so that wrapped lines do not matter.
_HEAD = (
    r"(?:\[rank(?P<world>\d{1,6})\]:)?(?:\[[EWI]\d{3,4}(?P<time>\d\d:\d\d:\d\d)[^]]{0,60}\]|\[[^]]{0,60}\])?"
    r"\[(?:PG(?:ID)?(?P<id>\d{1,6})(?:PGGUID(?P<name>\w{1,64}?))?(?:\([^)]{0,60}\))?)?"
    r"Rank(?P<rank>\d{1,6})\]"
)
_COUNTS = re.compile(
    rf"{_HEAD}(?:Receivedadumpsignal[^][]{{0,40}}?fromrank(?P<sender>\d{{1,6}}))?[^][]{{0,200}}?"
    r"[Ll]astenqueued(?:NCCL)?work:(?P<launched>-?\d{1,12}),lastcompleted(?:NCCL)?work:"
    r"(?P<finished>-?\d{1,12})"
)
_TIMEOUT = re.compile(
    rf"{_HEAD}Watchdogcaughtcollectiveoperationtimeout:WorkNCCL\(SeqNum=(?P<number>\d{{1,12}}),"
    r"OpType=(?P<operation>\w{1,40})[^][]{0,140}?ranfor(?P<ran>\d{1,12})milli"
)
_RANKS = r"\[(?P<ranks>\d{1,6}(?:,\d{1,6}){0,20000})\]"
_DESYNC = (
    rf"{_RANKS}finishedcollective#\d{{1,12}},butdidn'tjoincollective#(?P<number>\d{{1,12}})",
    rf"ranks{_RANKS}arethelaggingranks",
)
_MOST_COUNTS = 200_000


class Watchdog(Parser):
    signs = ("last enqueued", "operation timeout", "best knowledge")

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        # By group and rank: launched, finished, and where it says so.
        self._counts: dict[str, dict[int, tuple[int, int, Quote]]] = defaultdict(dict)
        self._operations: dict[int, str] = {}
        self._signals: dict[int, tuple[int, int, int, Quote]] = {}  # sender, time, launched
        self._timed_out: set[int] = set()
        self._early: list[tuple[int, Quote]] = []
        self._desync: Standing | None = None

    def read(self, chunk: LogChunk) -> None:
        for rows in chunk.rows_near(self.signs, reach=4):
            text = Joined(["".join(_with_its_head(chunk, row).split()) for row in rows], "")
            for match in _COUNTS.finditer(text.text):
                row = rows[text.row(match.start("launched"))]
                self._note_counts(match, chunk.quote(row, around="last enqueued"))
            for match in _TIMEOUT.finditer(text.text):
                self._note_timeout(match)
            for pattern in _DESYNC:
                if not self._desync and (found := re.search(pattern, text.text)):
                    row = rows[text.row(found.start())]
                    quote = Quote(chunk.source, chunk.numbers[row], chunk.raw[row].strip()[:300])
                    self._desync = _lagging(found, quote)
                    self.found.about_gpus += 1

    def _note_counts(self, match: re.Match[str], quote: Quote) -> None:
        group, rank = match["name"] or match["id"] or "0", int(match["world"] or match["rank"])
        # Outside the default group, the number beside the group's own is not the job's.
        has_room = sum(map(len, self._counts.values())) < _MOST_COUNTS
        if (match["world"] or group == "0") and has_room:
            self.found.about_gpus += 1
            launched, finished = max(0, int(match["launched"])), max(0, int(match["finished"]))
            self._counts[group][rank] = (launched, finished, quote)
            if match["sender"] and match["time"] and launched > finished:
                self._signals[rank] = (int(match["sender"]), _seconds(match), launched, quote)

    def _note_timeout(self, match: re.Match[str]) -> None:
        rank, number = int(match["world"] or match["rank"]), int(match["number"])
        self._timed_out.add(rank)
        if len(self._operations) < _MOST_COUNTS:
            self._operations[number] = operation_name(match["operation"])
        if rank in self._signals and match["time"]:
            sender, then, launched, quote = self._signals.pop(rank)
            ran = int(match["ran"]) / 1000
            if number <= launched and ran / 2 < (_seconds(match) - then) % 86400 <= ran + 1:
                self._early.append((sender, quote))

    def finish(self) -> None:
        lags = []
        quotes: dict[int, Quote] = {}
        waiting: set[int] = set()
        for counts in self._counts.values():
            pending = {rank: done + 1 for rank, (sent, done, _) in counts.items() if sent > done}
            first, waiting = min(pending.values(), default=0), waiting | {*pending}
            launched = {rank: sent for rank, (sent, _, _) in counts.items()}
            if lag := lag_in(self._operations.get(first, "collective"), launched, first):
                lags.append(lag)
                quotes |= {rank: counts[rank][2] for rank in lag.behind}
        size = len({rank for counts in self._counts.values() for rank in counts})
        standing = standing_of(lags, size, Rank, waiting)
        standing.source = "log"
        standing.quote = next((quotes[r.number or 0] for r in standing.culprits), None)
        # torch sends the same signal after any error. One that comes this early is no timeout.
        for sender, quote in self._early:
            if not (lags or self._desync or sender in self._timed_out):
                self.found.messages.add("failed-early", quote)
        if self._desync or lags:
            self.found.text.standings.append(self._desync or standing)


def _lagging(match: re.Match[str], quote: Quote) -> Standing:
    ranks = list(map(int, match["ranks"].split(",")))
    standing = Standing("behind", 0, "log", list(map(Rank, ranks[:MOST_NAMED])), len(ranks))
    standing.awaited, standing.quote = int(match.groupdict().get("number", 1)), quote
    return standing


def _seconds(match: re.Match[str]) -> int:
    hours, minutes, seconds = map(int, match["time"].split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _with_its_head(chunk: LogChunk, row: int) -> str:
    """torch's own prefix has the rank and the time. Any other would only part a wrapped line."""
    has_a_head = re.search(r"\[(?:[EWI]\d|PG|Rank)", chunk.raw[row])
    return chunk.raw[row] if has_a_head else chunk.lines[row]
