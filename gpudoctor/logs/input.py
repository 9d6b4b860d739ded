"""Bytes as people save them, to a stream of UTF-8."""

import codecs
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from gpudoctor.model.errors import UsageError

CHUNK = 1 << 20
LARGEST_UNPACKED = 16 << 30
_HIGHEST_RATIO, _RATIO_FROM = 800, 256 << 20  # deflate reaches 1,032 on a single repeated byte
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat",
    b"\xfd7zXZ\x00": "compressed with xz; pipe it through xzcat",
    b"BZh91AY": "compressed with bzip2; pipe it through bzcat",
    b"LPKSHHRH": "a binary journal; pipe it through journalctl --file",
    b"\x89PNG": "a picture, not text",
    b"\xff\xd8\xff": "a picture, not text",
    b"%PDF-": "a PDF, not text",
    b"\x7fELF": "a binary program, not text",
}
_CONTROLS = bytes({*range(1, 32), 127} - set(b"\a\b\t\n\f\r\x1b"))


class CutShort(Exception):
    """A compressed file ends in the middle. All that came before has been given."""


def text_chunks(raw: Iterable[bytes]) -> Iterator[bytes]:
    """The first chunk is a full one, or else the whole text."""
    first, rest = _peek(iter(raw))
    if first.startswith(_GZIP):
        first, rest = _peek(_gunzip(chain([first], rest)))
    for magic, what in _OTHER_FORMATS.items():
        if first.startswith(magic):
            raise UsageError(f"it is {what}")
    # A crash can leave a run of NULs in a log, which says nothing of its encoding.
    encoding = json.detect_encoding(first) if first[:4] != bytes(4) else "utf-8"
    if not encoding.startswith("utf-8") and (
        first[:2] in (b"\xff\xfe", b"\xfe\xff") or _is_wide(first)
    ):
        first, rest = _peek(_recode(chain([first], rest), encoding))
    sample = first[: 64 << 10].replace(b"\0", b"")
    if len(sample) - len(sample.translate(None, _CONTROLS)) > max(2, len(sample) // 25):
        raise UsageError("it is binary, not text")
    if len(first) < CHUNK and not first.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\0"):
        raise UsageError("it is binary, not text" if b"\0" in first else "it is empty")
    yield first
    yield from rest


def _is_wide(data: bytes) -> bool:
    return data[:4096].count(0) * 3 > len(data[:4096])


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = b""
    try:
        while len(first) < CHUNK and (chunk := next(chunks, None)) is not None:
            first += chunk
    except CutShort:
        if not first:
            raise UsageError("it is a gzip file that is damaged from its start") from None
        return first, _cut_short()
    return first, chunks


def _cut_short() -> Iterator[bytes]:
    yield from ()
    raise CutShort


def _recode(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    return (decoder.decode(chunk).encode() for chunk in chunks)


def _gunzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater, packed, unpacked = zlib.decompressobj(wbits=31), 0, 0
    for data in chunks:
        packed += len(data)
        while data:
            if inflater.eof:  # rotated logs may be joined with cat
                if not data.strip(b"\0"):
                    break
                inflater = zlib.decompressobj(wbits=31)
            try:
                text = inflater.decompress(data, CHUNK)
            except zlib.error:
                raise CutShort from None
            data = inflater.unconsumed_tail or inflater.unused_data
            unpacked += len(text)
            if unpacked > LARGEST_UNPACKED:
                raise UsageError(
                    f"it unpacks to over {LARGEST_UNPACKED >> 30} GiB; give a part of it"
                )
            if unpacked > max(_RATIO_FROM, _HIGHEST_RATIO * (packed - len(data))):
                raise UsageError(
                    f"it unpacks to over {_HIGHEST_RATIO} times its size, so it is no log"
                )
            yield text
    if not inflater.eof:
        yield inflater.flush()
        if not inflater.eof:
            raise CutShort
