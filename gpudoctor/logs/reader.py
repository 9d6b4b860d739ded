"""Streams of text in, one Evidence out, in bounded memory."""

import re
from collections.abc import Callable, Iterable, Iterator

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.logs.gpu_readings import make_gpus
from gpudoctor.logs.gpu_records import MOST_GPUS
from gpudoctor.logs.parser import Found
from gpudoctor.logs.parsers import PARSERS
from gpudoctor.logs.prefilter import Prefilter, Worth
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.signs import SignIndex

LONGEST_LINE = 64 << 20
_BLOCK = 16 << 10
_CONTEXT = 4 << 10  # of a block that is passed over
_MOST_BLOCKS = 8  # in one chunk
_LOOK_AHEAD = 2  # blocks that the filter has judged before the parsers see the one before them


class Reader:
    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        """`on_text` is shown each stretch that is read, with its prefixes."""
        self._found, self._on_text = Found(), on_text
        self.text = self._found.text
        self._parsers = [parser(self._found) for parser in PARSERS]
        self._index: SignIndex | None = None
        self._parsed = 0
        self._prefilter: Prefilter | None = None

    @property
    def finds(self) -> int:
        """A number that grows with everything that is read, about GPUs or about a failure."""
        messages = self._found.messages.found.values()
        of_the_host = sum(one.count for one in messages if not CATALOG[one.kind].is_a_fact)
        return self._found.gpu_finds + self._found.failures + of_the_host

    def read(self, source: str, chunks: Iterable[bytes]) -> None:
        """`chunks` are UTF-8."""
        self.text.sources.append(source)
        run: list[bytes] = []  # the blocks that are wanted, up to this one
        line = first_line = 1
        before = previous = b""
        unjudged = 0  # blocks that were judged by signs which have changed since
        was_wanted = False
        try:
            for block, is_worth_it in self._judged(_blocks(chunks)):
                is_wanted = is_worth_it or unjudged > 0 or (was_wanted and self._is_open)
                if run and (len(run) == _MOST_BLOCKS or not is_wanted):
                    after = block if is_wanted else block[:_CONTEXT]
                    if self._parse(source, first_line, before, b"".join(run), after):
                        unjudged = _LOOK_AHEAD
                    run, is_wanted = [], is_wanted or unjudged > 0 or self._is_open
                if is_wanted:
                    if not run:
                        before, first_line = previous if was_wanted else previous[-_CONTEXT:], line
                    run.append(block)
                line, previous, unjudged = line + block.count(b"\n"), block, unjudged - 1
                was_wanted = is_wanted
        finally:  # an archive that is damaged further on does not cost what came before
            if run:
                self._parse(source, first_line, before, b"".join(run), b"")
            self.text.lines += line - 1 + (previous[-1:] not in (b"", b"\n"))
            for parser in self._parsers:
                parser.end_of_file()

    @property
    def _is_open(self) -> bool:
        return any(parser.is_open for parser in self._parsers)

    def _parse(self, source: str, line: int, before: bytes, data: bytes, after: bytes) -> bool:
        """Returns whether other signs are looked for from now on."""
        self._parsed += len(data) + _BLOCK // 4
        if self._index is None and self._parsed > _BLOCK:  # a paste is searched quicker without
            signs = [sign for parser in self._parsers for sign in parser.signs]
            self._index = SignIndex([*self._found.messages.signs(), *signs])
        chunk = LogChunk(source, line, data, before, after, self._index)
        messages = self._found.messages
        if not chunk.lines:
            return False
        if self._on_text:
            self._on_text("\n".join(chunk.raw))
        settled = messages.settled
        messages.read(chunk)
        for parser in self._parsers:
            parser.read(chunk)
        if messages.settled == settled:
            return False
        self._prefilter = None
        return True

    def _judged(self, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
        """Each block, and whether it or a neighbour has news. The ends of a storm count too."""
        block = next(blocks, b"")
        earlier, worth = Worth.NOTHING, Worth.NEWS
        try:
            for following in blocks:
                later = self._worth(following)
                is_an_edge = worth is Worth.REPEATS and (earlier, later) != (worth, worth)
                yield block, is_an_edge or Worth.NEWS in (earlier, worth, later)
                block, earlier, worth = following, worth, later
        except (UsageError, OSError):
            yield block, True
            raise
        yield block, True  # for its last line

    def _worth(self, block: bytes) -> Worth:
        if self._prefilter is None:
            signs = {False: self._found.messages.signs(unsettled=True), True: []}
            for parser in self._parsers:
                signs[parser.reads_listings] += parser.signs
            self._prefilter = Prefilter(of_events=signs[False], of_listings=signs[True])
        return self._prefilter.worth(block)

    def evidence(self) -> Evidence:
        for parser in self._parsers:
            parser.finish()
        evidence, text, records = self._found.evidence, self.text, self._found.records
        text.messages = list(self._found.messages.found.values())
        evidence.gpus = make_gpus(records.gpus)
        if records.left_out:
            why = f"it tells of over {MOST_GPUS} GPUs; give one machine's output at a time"
            self._found.note_unread(records.left_out, why)
        if version := records.driver.get("driver"):
            evidence.driver.version = version
        if cuda := re.fullmatch(r"(\d\d)\.(\d)", records.driver.get("cuda", ""), re.A):
            evidence.driver.cuda_version = int(cuda[1]) * 1000 + int(cuda[2]) * 10
        host, kinds = evidence.host, {message.kind for message in text.messages}
        host.wsl = "windows" in records.driver or "in-wsl" in kinds
        host.slurm_job = "in-slurm" in kinds
        # The kernel's lines and the container engine's are the host's view, whatever it runs.
        if "in-pod" in kinds and not (got(host.kernel_log) or "hook-failed" in kinds):
            host.container = "Kubernetes"
        lists = [record.all_listed for record in records.gpus if record.clients is not None]
        host.initial_pid_namespace = bool(lists) and all(lists) and not host.container
        text.recognised = self._found.gpu_finds > 0
        return evidence


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each ends where a line does, unless the line is longer than a block."""
    data, unbroken = b"", 0
    for chunk in chunks:
        data, start = data + chunk, 0
        while len(data) - start > 2 * _BLOCK:
            limit = start + _BLOCK
            end = data.rfind(b"\n", start, limit) + 1 or data.rfind(b"\r", start, limit) + 1
            unbroken = 0 if end else unbroken + _BLOCK
            if unbroken > LONGEST_LINE:
                raise UsageError(f"it has a line of over {LONGEST_LINE >> 20} MiB, so it is no log")
            yield data[start : end or limit]
            start = end or limit
        data = data[start:]
    yield data
