"""Streams of text in, one Evidence out, in bounded memory."""

import re
from collections.abc import Iterable, Iterator

from gpudoctor.catalog.matching import Messages
from gpudoctor.logs.gpu_readings import make_gpu
from gpudoctor.logs.gpu_records import GpuRecords
from gpudoctor.logs.parsers import dmesg, fuser, lsmod, lspci, smi_csv, smi_query, smi_table
from gpudoctor.logs.parsers.allocations import read_allocations
from gpudoctor.logs.parsers.prompt import read_prompts
from gpudoctor.logs.prefilter import Prefilter
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.request import Request
from gpudoctor.text.chunk import LogChunk

LONGEST_LINE = 64 << 20
_BLOCK = 16 << 10
_UNFILTERED = 16  # blocks; a paste is read whole, which is quicker than making the filter
_LONGEST_CHUNK = 32 * _BLOCK
_MOST_ALLOCATIONS = 64
_PARSERS = (dmesg, fuser, lsmod, lspci, smi_csv, smi_query, smi_table)
_PHRASES = [phrase for parser in _PARSERS for phrase in parser.PHRASES]


class Reader:
    def __init__(self) -> None:
        self.text = LogEvidence()
        self._evidence = Evidence(Request("passive"), time="", hostname="", text=self.text)
        self._records, self._messages = GpuRecords(), Messages()
        self._tables = smi_table.SmiTables(self._records, self._messages)
        self._queries = smi_query.SmiQueries(self._records)
        self._dmesg = dmesg.Dmesg(self._evidence.host)
        self._lspci = lspci.Lspci(self._evidence.host, self._records, self._messages)
        self._other_finds = 0
        self._prefilter: tuple[int, Prefilter] | None = None

    @property
    def finds(self) -> int:
        """A number that grows with everything about GPUs that is read."""
        messages = (one.count for one in self._messages.found.values() if one.kind != "host-memory")
        parsed = self._dmesg.finds + self._lspci.finds + self._records.finds + self._other_finds
        return sum(messages) + parsed

    def read(self, source: str, chunks: Iterable[bytes]) -> None:
        """`chunks` are UTF-8."""
        self.text.sources.append(source)
        for chunk in self._log_chunks(source, _blocks(chunks)):
            if chunk.lines:
                self._read_chunk(chunk)
        self._tables.finish()
        self._queries.finish()

    def evidence(self) -> Evidence:
        evidence, text, records = self._evidence, self.text, self._records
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
        text.recognised = self.finds > 0
        return evidence

    def _read_chunk(self, chunk: LogChunk) -> None:
        host = self._evidence.host
        for parser in (self._messages, self._tables, self._queries, self._dmesg, self._lspci):
            parser.read(chunk)
        smi_csv.read_csv(chunk, self._records)
        read_prompts(chunk, host)
        self._other_finds += lsmod.read_lsmod(chunk, host, self._messages) + fuser.read_fuser(
            chunk, host
        )
        kept = self.text.allocations
        for allocation in read_allocations(chunk):
            kept[_MOST_ALLOCATIONS - 1 :] = [allocation]  # the first few, and the last
            self._other_finds += 1

    def _catches(self, block: bytes) -> bool:
        settled = self._messages.settled
        if self._prefilter is None or self._prefilter[0] != settled:
            self._prefilter = (settled, Prefilter([*self._messages.wanted(), *_PHRASES]))
        return self._prefilter[1].catches(block)

    def _log_chunks(self, source: str, blocks: Iterator[bytes]) -> Iterator[LogChunk]:
        """Each run of blocks that is wanted, cut where it grows too long."""
        run, first_line = b"", 1
        for line, block in self._wanted(blocks):
            if run and block is None:
                yield LogChunk(source, first_line, run, None)
                run = b""
            elif block is not None:
                first_line = first_line if run else line
                run += block
            if len(run) > _LONGEST_CHUNK:
                # The end is read again with what follows, in case a table spans the cut.
                cut = run.rfind(b"\n", 0, -_BLOCK) + 1
                last_line = first_line + run.count(b"\n", 0, cut) - 1
                yield LogChunk(source, first_line, run, last_line if cut else None)
                again = cut or len(run) - 1024
                run, first_line = run[again:], first_line + run.count(b"\n", 0, again)
        if run:
            yield LogChunk(source, first_line, run, None)

    def _wanted(self, blocks: Iterator[bytes]) -> Iterator[tuple[int, bytes | None]]:
        """With its first line's number, each block that the filter catches and one on either side.

        None stands for a block that is passed over.
        """
        line, block, after_a_catch = 1, b"\n", False
        passed_over: tuple[int, bytes] | None = None
        for count, block in enumerate(blocks):
            caught = count < _UNFILTERED or self._catches(block)
            if caught and passed_over:
                yield passed_over
            passed_over = None if caught or after_a_catch else (line, block)
            yield line, None if passed_over else block
            line, after_a_catch = line + block.count(b"\n"), caught
        self.text.lines += line - 1 if block.endswith(b"\n") else line


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unbroken = 0
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK):
            block = chunk[start : start + _BLOCK]
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            if unbroken > LONGEST_LINE:
                raise UsageError(f"it has a line of over {LONGEST_LINE >> 20} MiB, so it is no log")
            yield block
