"""A file as people save it, to a stream of UTF-8."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase, BufferedReader
from itertools import chain

from gpudoctor.logs.limits import Budget
from gpudoctor.model.errors import UsageError
from gpudoctor.text.decoding import decode_text

CHUNK = 256 << 10
_UNPACKERS: dict[bytes, Callable[[BufferedReader], BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    **{b"BZh%d1AY" % level: bz2.BZ2File for level in range(1, 10)},
}
_PACKED_OTHERWISE = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat",
    b"\x04\x22\x4d\x18": "compressed with lz4; pipe it through lz4cat",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive; unpack it first",
    b"Rar!\x1a\x07": "a RAR archive; unpack it first",
    b"LPKSHHRH": "a binary journal; pipe it through journalctl --file",
}
_NOT_TEXT = {
    b"\x89PNG": "a picture, not text",
    b"\xff\xd8\xff": "a picture, not text",
    b"%PDF-": "a PDF, not text",
    b"\x7fELF": "a binary program, not text",
}
_CONTROLS = bytes({*range(1, 32), 127} - set(b"\a\b\t\n\f\r\x1b"))


class NotText(UsageError):
    """The file is binary. In a folder or an archive, it is passed over."""


class Input:
    def __init__(
        self, file: BufferedReader, budget: Budget, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        """`progress` is told how many bytes have been unpacked."""
        self._file, self._budget, self._progress = file, budget, progress
        self.cut_short = False  # a compressed file ended in the middle; all before that was given
        self.origin = file.tell() if file.seekable() else 0
        rest = self._raw()
        self.start = next(rest, b"")
        self.unpacked: Iterator[bytes] = chain([self.start], rest)

    @property
    def is_compressed_again(self) -> bool:
        return self.start.startswith(tuple(_UNPACKERS))

    @property
    def is_a_dump(self) -> bool:
        """A pickle with keys that torch's flight recorder writes."""
        is_a_pickle = self.start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
        return is_a_pickle and any(
            key in self.start for key in (b"pg_config", b"collective_seq_id")
        )

    def text(self) -> Iterator[bytes]:
        first = self.start
        if self.cut_short and not first:
            raise UsageError("it is a compressed file that is damaged from its start")
        for magic, what in (_PACKED_OTHERWISE | _NOT_TEXT).items():
            if first.startswith(magic):
                raise (NotText if magic in _NOT_TEXT else UsageError)(f"it is {what}")
        chunks = (text.encode() for text in decode_text(self.unpacked))
        start = next(chunks, b"")
        sample = start[: 64 << 10]
        if len(sample) - len(sample.translate(None, _CONTROLS)) > max(2, len(sample) // 25):
            raise NotText("it is binary, not text")
        if len(first) < CHUNK and not start.strip():
            raise NotText(
                "it is binary, not text" if first and not first.strip(b"\0") else "it is empty"
            )
        return chain([start], chunks)

    def _raw(self) -> Iterator[bytes]:
        """Every chunk but the last is a full one."""
        magic = self._file.peek(8)
        unpacker = next((one for start, one in _UNPACKERS.items() if magic.startswith(start)), None)
        stream, size = unpacker(self._file) if unpacker else None, 0
        while magic:
            chunk = self._unpack(stream) if stream else self._file.read(CHUNK)
            size += len(chunk)
            if stream:
                self._budget.count_bytes(len(chunk))
            self._progress(size)
            yield chunk
            if len(chunk) < CHUNK:  # a terminal's Ctrl-D does not come a second time
                return

    def _unpack(self, stream: BufferedIOBase) -> bytes:
        """In small reads, because one that meets damage loses all that it had."""
        chunk = bytearray()
        try:
            while len(chunk) < CHUNK and (part := stream.read1(CHUNK - len(chunk))):
                chunk += part
        except (EOFError, OSError, zlib.error, lzma.LZMAError):
            self.cut_short = True
        return bytes(chunk)
