"""Finding the catalogue's messages in text, wherever that came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from gpudoctor.catalog import loader
from gpudoctor.catalog.code_names import code_in, code_named, error_codes
from gpudoctor.catalog.kernel_events import address_in
from gpudoctor.catalog.messages import CATALOG, kind_of_code
from gpudoctor.catalog.messages.entry import Phrase
from gpudoctor.model.distributed import DistributedEvidence
from gpudoctor.model.host import LogLine
from gpudoctor.model.logs import Message, Phase
from gpudoctor.text.chunk import Joined, LogChunk
from gpudoctor.text.quote import Quote
from gpudoctor.text.signs import squash

_MOST_DIFFERENT = 256  # messages from the ranks of one job
_BEFORE, _AFTER = 240, 1500
_WENT_ON = "went-on"
_NAMES_A_CODE = {"cuda-other": "cuda", "nvml-other": "nvml", "nvml-call": "nvml"}
# Source code that handles an error, or a search for one, does not mean that it happened.
CODE = re.compile(r"""^\s*(?:(?:el)?if|except|assert)\b.*["']|["'] +in +str\(|\bgrep +[-"']""")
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
def all_phrases(of_the_kernel: bool = False) -> list[tuple[str, str, Phrase]]:
    return [
        (kind, squash(phrase.text), phrase)
        for kind, entry in CATALOG.items()
        if not (of_the_kernel and entry.weight in ("fatal", "survivable"))
        for phrase in (
            Phrase(one, example=one) if isinstance(one, str) else one for one in entry.phrases
        )
    ]


class Messages:
    def __init__(self) -> None:
        self.found: dict[tuple[str, str], Message] = {}
        self._settled = {_WENT_ON}
        self._awaiting: list[Message] = []  # survivable, and the job has not gone on yet
        self.others_await = False  # a parser wants to know whether the job goes on
        self.mild_rows: set[int] = set()  # of the last chunk, with a message that ends no job

    @property
    def settled(self) -> frozenset[str]:
        """The kinds that are not looked for now."""
        return frozenset(self._settled - {_WENT_ON} if self.others_await else self._settled)

    def signs(self, unsettled: bool = False) -> list[str]:
        left_out = self.settled if unsettled else ()
        phrases = [phrase.text for kind, _, phrase in all_phrases() if kind not in left_out]
        return [*phrases, *loader.SIGNS]

    def read(self, chunk: LogChunk) -> None:
        hits = [
            hit
            for kind, key, phrase in all_phrases()
            if kind != _WENT_ON and kind not in self._settled and chunk.may_hold(phrase.text)
            for hit in _enough(chunk, kind, key, phrase)
        ]
        if self._awaiting or any(_may_be_survived(hit.kind) for hit in hits):
            hits += progress_hits(chunk)
        counted, self.mild_rows = set(), set()
        for hit in sorted(hits, key=lambda hit: (hit.start, hit.kind)):
            if hit.kind == _WENT_ON:
                self._note_progress(chunk.source)
            else:
                message = self._note(chunk, hit)
                message.count += (id(message), hit.row) not in counted
                counted.add((id(message), hit.row))
                if CATALOG[hit.kind].is_mild:
                    self.mild_rows.update(range(hit.row, chunk.flat.row(hit.end - 1) + 1))
        for kind, quote, facts in loader.loader_errors(chunk):
            message = self.found.setdefault((kind, ""), Message(kind, quote))
            message.facts = facts | message.facts
            if quote.comes_before(message.quote):
                message.quote = quote

    def _note(self, chunk: LogChunk, hit: Hit) -> Message:
        entry, key = CATALOG[hit.kind], (hit.kind, hit.facts.get("pci", ""))
        if key not in self.found:
            quote = chunk.quote(hit.row, chunk.flat.row(hit.end - 1), around=hit.text)
            self.found[key] = Message(hit.kind, quote, _phase(chunk, hit.start, hit.end), count=0)
            if _may_be_survived(hit.kind):
                self._awaiting.append(self.found[key])
                self._settled.discard(_WENT_ON)
        message, rank = self.found[key], chunk.rank(hit.row)
        message.facts = hit.facts | message.facts
        if chunk.source == message.quote.source:
            message.last_line = chunk.numbers[hit.row]
        if rank is not None and rank not in message.ranks:
            message.ranks.append(rank)
        if entry.is_a_fact:
            self._settled.add(hit.kind)
        return message

    def _note_progress(self, source: str) -> None:
        for message in self._awaiting:
            message.survived = message.quote.source == source
        self._awaiting = []
        self._settled.add(_WENT_ON)

    def has(self, kind: str, source: str) -> bool:
        return (kind, "") in self.found and self.found[kind, ""].quote.source == source

    def add(self, kind: str, quote: Quote, pci: str = "") -> None:
        self.found.setdefault((kind, pci), Message(kind, quote, facts={"pci": pci} if pci else {}))


def progress_hits(chunk: LogChunk) -> list[Hit]:
    """What shows the job going on."""
    phrases = (one for one in all_phrases() if one[0] == _WENT_ON and chunk.may_hold(one[2].text))
    return [hit for entry in phrases for hit in hits_of(chunk, *entry)]


def messages_in(text: str, source: str = "") -> list[Message]:
    messages = Messages()
    messages.read(LogChunk(source, 1, text.encode(errors="replace")))
    return list(messages.found.values())


def cuda_codes_in(text: str) -> set[int]:
    return {code for message in messages_in(text) if (code := CATALOG[message.kind].cuda)}


def kernel_messages(lines: list[LogLine]) -> list[Message]:
    """The latest of each kind for each device, among lines that a check has read itself."""
    # A crash report quotes a program's name and file, which could imitate any message.
    lines = [line for line in lines if "]: segfault at" not in line.text]
    texts = [" ".join(line.text.split()) for line in lines]
    chunk = LogChunk("", 0, "\n".join(texts).encode(errors="replace"))
    wanted = all_phrases(of_the_kernel=True)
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


def _may_be_survived(kind: str) -> bool:
    return CATALOG[kind].weight == "survivable" or kind == "nccl-warning"


def _enough(chunk: LogChunk, kind: str, key: str, phrase: Phrase) -> Iterator[Hit]:
    is_once = CATALOG[kind].is_a_fact and kind != "cuda-number"
    return islice(hits_of(chunk, kind, key, phrase), 1 if is_once else None)


def hits_of(chunk: LogChunk, kind: str, key: str, phrase: Phrase) -> Iterator[Hit]:
    flat, start = chunk.flat, -1
    while (start := flat.text.find(key, start + 1)) >= 0:
        row, end = flat.row(start), start + len(key)
        following = re.match(phrase.then, flat.text[end : end + _AFTER])
        earlier = flat.text[max(0, start - _BEFORE) : start] if phrase.after else ""
        leading = following and re.search(f"(?:{phrase.after})$", earlier)
        if following and leading and chunk.owns(row) and not CODE.search(chunk.lines[row][:400]):
            facts = {k: v for k, v in (leading.groupdict() | following.groupdict()).items() if v}
            hit = Hit(row, kind, start, end + following.end(), phrase.text, facts)
            if meant := _kind_by_its_code(flat, hit, end, following):
                yield hit._replace(kind=meant)


def _kind_by_its_code(flat: Joined, hit: Hit, end: int, following: re.Match[str]) -> str | None:
    """An error's code may give a more exact kind, or show that it is none. It becomes a fact."""
    facts = hit.facts
    if digits := facts.pop("code", None):
        # The next line may begin with digits of its own.
        first = end + following.start("code")
        on_its_line = digits[: flat.end_of(flat.row(first)) - first]
        meant = kind_of_code(int(digits)) or kind_of_code(int(on_its_line))
        if not meant and int(on_its_line) in error_codes("cuda"):
            meant, facts["cuda_error"] = "cuda-other", on_its_line
        return meant
    if facts.pop("name", None):
        code = code_named("cuda", flat.text[hit.start : end + 60])
        meant = (kind_of_code(code) or hit.kind) if code else None
        if meant == hit.kind:
            facts["cuda_error"] = str(code)
        return meant
    library = _NAMES_A_CODE.get(hit.kind)
    if library and (code := code_in(library, flat.text[hit.start : end + 120])):
        facts[f"{library}_error"] = str(code)
    return hit.kind


def _phase(chunk: LogChunk, start: int, end: int) -> Phase:
    text = chunk.flat.text
    near, before = text[max(0, start - 200) : end], text[max(0, start - 900) : start]
    if re.search(_FORKED, before) and "spawn" not in before:
        return "forked"
    if _STARTING.search(near) or _STARTING.search(text[end : end + 120]):
        return "starting"
    return next((phase for phase, sign in _PHASES.items() if re.search(sign, before)), "unknown")


def rank_messages(job: DistributedEvidence) -> list[Message]:
    """One of each kind, from what the ranks printed when they all ran together."""
    if not job.rounds:
        return []
    speakers = defaultdict(list)
    for result in job.rounds[0].results:
        speakers[result.message].append(result.rank)
    found: dict[str, Message] = {}
    for said, ranks in islice(speakers.items(), _MOST_DIFFERENT):
        for message in messages_in(said, f"rank {ranks[0]}"):
            found.setdefault(message.kind, message).ranks += ranks
    return list(found.values())
