"""Finding the known messages in a passage."""

import re
from collections.abc import Iterator
from functools import cache

from gpudoctor.catalog.messages import CATALOG, kind_of_code
from gpudoctor.catalog.messages.entry import Phrase
from gpudoctor.model.logs import Message, Phase
from gpudoctor.text.chunk import LogChunk, squash
from gpudoctor.text.quote import Quote

_ENOUGH = 10_000  # repeats after which a message is no longer looked for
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


@cache
def _phrases() -> list[tuple[str, str, Phrase]]:
    return [
        (kind, squash(phrase.text), phrase)
        for kind, known in CATALOG.items()
        for phrase in (Phrase(one) if isinstance(one, str) else one for one in known.phrases)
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
        return [phrase.text for kind, _, phrase in _phrases() if kind not in self._settled]

    def read(self, chunk: LogChunk) -> None:
        wanted = (entry for entry in _phrases() if entry[0] not in self._settled)
        hits = sorted(
            (hit for entry in wanted for hit in _hits(chunk, *entry)), key=lambda h: h[:3]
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


def kinds_in(text: str) -> set[str]:
    messages = Messages()
    messages.read(LogChunk("", 1, text.encode(errors="replace"), None))
    return {kind for kind, _ in messages.found}


def _hits(
    chunk: LogChunk, kind: str, key: str, phrase: Phrase
) -> Iterator[tuple[int, str, int, int, str, dict[str, str]]]:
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
                yield row, meant, start, end + following.end(), phrase.text, facts


def _phase(chunk: LogChunk, start: int, end: int) -> Phase:
    text = chunk.flat.text
    near, before = text[max(0, start - 200) : end], text[max(0, start - 900) : start]
    if re.search(_FORKED, before) and "spawn" not in before:
        return "forked"
    if _STARTING.search(near) or _STARTING.search(text[end : end + 120]):
        return "starting"
    return next((phase for phase, sign in _PHASES.items() if re.search(sign, before)), "unknown")
