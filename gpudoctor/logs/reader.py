"""Streams of text in, one Evidence out, in bounded memory."""

import re
from collections.abc import Iterable, Iterator

from gpudoctor.catalog.matching import Messages
from gpudoctor.logs.gpu_readings import make_gpu
from gpudoctor.logs.gpu_records import GpuRecords
from gpudoctor.logs.parsers import host_tools, smi_csv, smi_query, smi_table
from gpudoctor.logs.parsers.allocations import read_allocations
from gpudoctor.logs.prefilter import Prefilter
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.request import Request
from gpudoctor.text.chunk import LogChunk

LONGEST_LINE = 64 << 20
_BLOCK = 16 << 10
_UNFILTERED = 16  # blocks; a paste is read whole, which is quicker than making the sieve
_LONGEST_CHUNK = 32 * _BLOCK
_MOST_ALLOCATIONS = 64
_PHRASES = (*host_tools.PHRASES, *smi_csv.PHRASES, *smi_query.PHRASES, *smi_table.PHRASES)


class Reader:
    def __init__(self) -> None:
        self._text = LogEvidence()
        self._evidence = Evidence(Request("passive"), time="", hostname="", text=self._text)
        self._records, self._messages = GpuRecords(), Messages()
        self._tables = smi_table.SmiTables(self._records, self._messages)
        self._queries = smi_query.SmiQueries(self._records)
        self._tools = host_tools.HostTools(self._evidence.host, self._records, self._messages)
        self._prefilter: tuple[int, Prefilter] | None = None

    def read(self, source: str, chunks: Iterable[bytes]) -> None:
        """`chunks` are UTF-8, or at least ASCII where it matters."""
        self._text.sources.append(source)
        for chunk in self._log_chunks(source, _blocks(chunks)):
            if chunk.lines:
                self._read_chunk(chunk)
        self._tables.finish()
        self._queries.finish()

    def evidence(self) -> Evidence:
        evidence, text, records = self._evidence, self._text, self._records
        text.messages = list(self._messages.found.values())
        numbers = {record.number("index") for record in records.gpus}
        spare = (
            number for number in range(len(records.gpus) + len(numbers)) if number not in numbers
        )
        gpus = (
            make_gpu(s, 0 if s.number("index") is not None else next(spare)) for s in records.gpus
        )
        evidence.gpus = sorted({gpu.index: gpu for gpu in gpus}.values(), key=lambda gpu: gpu.index)
        if version := records.driver.get("driver"):
            evidence.driver.version = version
        if cuda := re.fullmatch(r"(\d\d)\.(\d)", records.driver.get("cuda", ""), re.A):
            evidence.driver.cuda_version = int(cuda[1]) * 1000 + int(cuda[2]) * 10
        host = evidence.host
        host.wsl = "windows" in records.driver
        lists = [record.all_listed for record in records.gpus if record.clients is not None]
        host.initial_pid_namespace = bool(lists) and all(lists) and not host.container
        about_gpus = any(message.kind != "host-memory" for message in text.messages)
        text.recognised = bool(
            about_gpus or evidence.gpus or self._tools.recognised or text.allocations
        )
        return evidence

    def _read_chunk(self, chunk: LogChunk) -> None:
        for reader in (self._messages, self._tables, self._queries, self._tools):
            reader.read(chunk)
        smi_csv.read_csv(chunk, self._records)
        kept = self._text.allocations
        for allocation in read_allocations(chunk):
            kept[_MOST_ALLOCATIONS - 1 :] = [allocation]  # the first few, and the last

    def _catches(self, block: bytes) -> bool:
        settled = self._messages.settled
        if self._prefilter is None or self._prefilter[0] != settled:
            self._prefilter = (settled, Prefilter([*self._messages.wanted(), *_PHRASES]))
        return self._prefilter[1].catches(block)

    def _log_chunks(self, source: str, blocks: Iterator[bytes]) -> Iterator[LogChunk]:
        """Each run of blocks that the sieve catches, with one more on either side."""
        run, first_line, line, previous, after_catch = b"", 1, 1, b"", False
        unended = False
        for count, block in enumerate(blocks):
            caught = count < _UNFILTERED or self._catches(block)
            if caught and not run:
                run, first_line = previous, line - previous.count(b"\n")
            if caught or after_catch:
                run, previous = run + block, b""
            else:
                if run:
                    yield LogChunk(source, first_line, run, None)
                run, previous = b"", block
            line, after_catch = line + block.count(b"\n"), caught
            if len(run) > _LONGEST_CHUNK:
                # The end is read again with what follows, in case a table spans the cut.
                cut = run.rfind(b"\n", 0, -_BLOCK) + 1
                lines = run.count(b"\n", 0, cut)
                yield LogChunk(source, first_line, run, first_line + lines - 1 if cut else None)
                run, first_line = (run[cut:], first_line + lines) if cut else (run[-1024:], line)
            unended = not block.endswith(b"\n")
        self._text.lines += line - 1 + unended
        if run:
            yield LogChunk(source, first_line, run, None)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unbroken = 0
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK):
            block = chunk[start : start + _BLOCK]
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            if unbroken > LONGEST_LINE:
                raise UsageError(f"it has a line of over {LONGEST_LINE >> 20} MiB, so it is no log")
            yield block
