"""Finding the catalogue's messages in text, wherever that came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from gpudoctor.catalog.kernel_events import address_in
from gpudoctor.catalog.messages import CATALOG, kind_of_code
from gpudoctor.catalog.messages.entry import Phrase
from gpudoctor.model.distributed import JobEvidence
from gpudoctor.model.host import LogLine
from gpudoctor.model.logs import Message, Phase
from gpudoctor.text.chunk import LogChunk, squash
from gpudoctor.text.quote import Quote

_ENOUGH = 10_000  # repeats after which a message is no longer looked for
_MOST_DIFFERENT = 256  # messages from the ranks of one job
_BEFORE, _AFTER = 240, 1500
# A program that handles an error, or a search for one, has not met it.
_CODE = re.compile(r"""^\s*(?:(?:el)?if|except|assert)\b.*["']|["'] +in +str\(|\bgrep +[-"']""")
_FORKED = r"workerloop|dataloaderworker|forkpoolworker|popenfork|multiprocessing/(?:pool|proc)"
_PHASES: dict[Phase, str] = {
    "joining": r"barrier|initprocessgroup|initdistributed|verifyparams",
    "running": r"backward|inforward|optimizer\.step|epoch|it/s|s/it",
}
_STARTING = re.compile(
    r"cuinit|cudainitializ|getdevicecount|cudasetdevice|initfailure|thcgeneral|ctxretain|lazyinit"
    r"|cudainit|ctxcreate|initializecuda|devicecontext|devicecountis|memgetinfo"
)


class Hit(NamedTuple):
    row: int
    kind: str
    start: int  # these two are places in the squashed text
    end: int
    text: str
    facts: dict[str, str]


@cache
def all_phrases() -> list[tuple[str, str, Phrase]]:
    return [
        (kind, squash(phrase.text), phrase)
        for kind, entry in CATALOG.items()
        for phrase in (
            Phrase(one, example=one) if isinstance(one, str) else one for one in entry.phrases
        )
    ]


class Messages:
    def __init__(self) -> None:
        self.found: dict[tuple[str, str], Message] = {}
        self._settled: set[str] = set()

    @property
    def settled(self) -> int:
        """How many kinds are no longer looked for."""
        return len(self._settled)

    def wanted(self) -> list[str]:
        return [phrase.text for kind, _, phrase in all_phrases() if kind not in self._settled]

    def read(self, chunk: LogChunk) -> None:
        wanted = (entry for entry in all_phrases() if entry[0] not in self._settled)
        hits = sorted(
            (hit for entry in wanted for hit in hits_of(chunk, *entry)), key=lambda h: h[:3]
        )
        counted = set()
        for row, kind, start, end, text, facts in hits:
            key = (kind, facts.get("pci", ""))
            if key not in self.found:
                quote = chunk.quote(row, chunk.flat.row(end - 1), around=text)
                self.found[key] = Message(kind, quote, _phase(chunk, start, end), count=0)
            message, rank = self.found[key], chunk.rank(row)
            message.facts = facts | message.facts
            message.count += (key, row) not in counted
            counted.add((key, row))
            if rank is not None and rank not in message.ranks:
                message.ranks.append(rank)
            if message.count >= _ENOUGH or kind in ("gpu-output", "nccl-version"):
                self._settled.add(kind)

    def add(self, kind: str, quote: Quote, pci: str = "") -> None:
        self.found.setdefault((kind, pci), Message(kind, quote, facts={"pci": pci} if pci else {}))


def messages_in(text: str, source: str = "") -> list[Message]:
    messages = Messages()
    messages.read(LogChunk(source, 1, text.encode(errors="replace"), None))
    return list(messages.found.values())


def cuda_codes_in(text: str) -> set[int]:
    return {code for message in messages_in(text) if (code := CATALOG[message.kind].cuda)}


def kernel_messages(lines: list[LogLine]) -> list[Message]:
    """The latest of each kind for each device, among lines that a check has read itself."""
    # A crash report quotes a program's name and file, which could imitate any message.
    lines = [line for line in lines if "]: segfault at" not in line.text]
    texts = [" ".join(line.text.split()) for line in lines]
    chunk = LogChunk("", 0, "\n".join(texts).encode(errors="replace"), None)
    wanted = (entry for entry in all_phrases() if CATALOG[entry[0]].weight != "fatal")
    latest = {}
    for hit in sorted(
        (hit for entry in wanted for hit in hits_of(chunk, *entry)), key=lambda h: h.row
    ):
        number = min(chunk.numbers[hit.row], len(lines) - 1)
        address = address_in(texts[number])
        message = Message(hit.kind, Quote("", 0, texts[number]), age=lines[number].age)
        message.facts = {"pci": address} if address else {}
        latest[hit.kind, address] = message
    return list(latest.values())


def hits_of(chunk: LogChunk, kind: str, key: str, phrase: Phrase) -> Iterator[Hit]:
    flat, start = chunk.flat, -1
    while (start := flat.text.find(key, start + 1)) >= 0:
        row, end = flat.row(start), start + len(key)
        following = re.match(phrase.then, flat.text[end : end + _AFTER])
        earlier = flat.text[max(0, start - _BEFORE) : start] if phrase.after else ""
        leading = following and re.search(f"(?:{phrase.after})$", earlier)
        if following and leading and chunk.owns(row) and not _CODE.search(chunk.lines[row][:400]):
            facts = {k: v for k, v in (leading.groupdict() | following.groupdict()).items() if v}
            meant: str | None = kind
            if digits := facts.pop("code", None):
                # The next line may begin with digits of its own.
                first = end + following.start("code")
                on_its_line = digits[: flat.end_of(flat.row(first)) - first]
                meant = kind_of_code(int(digits)) or kind_of_code(int(on_its_line))
            if meant:
                yield Hit(row, meant, start, end + following.end(), phrase.text, facts)


def _phase(chunk: LogChunk, start: int, end: int) -> Phase:
    text = chunk.flat.text
    near, before = text[max(0, start - 200) : end], text[max(0, start - 900) : start]
    if re.search(_FORKED, before) and "spawn" not in before:
        return "forked"
    if _STARTING.search(near) or _STARTING.search(text[end : end + 120]):
        return "starting"
    return next((phase for phase, sign in _PHASES.items() if re.search(sign, before)), "unknown")


def rank_messages(job: JobEvidence) -> list[Message]:
    """One of each kind, from what the ranks printed when they all ran together."""
    speakers = defaultdict(list)
    for result in job.rounds[0].results if job.rounds else []:
        speakers[result.message].append(result.rank)
    found: dict[str, Message] = {}
    for said, ranks in islice(speakers.items(), _MOST_DIFFERENT):
        for message in messages_in(said, f"rank {ranks[0]}"):
            found.setdefault(message.kind, message).ranks += ranks
    return list(found.values())
