"""The logs in a folder, a tar archive or a zip archive. Nothing is unpacked to disk."""

import lzma
import os
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader, RawIOBase
from typing import IO, Any

from gpudoctor.model.errors import UsageError

MOST_FILES = 20_000
Members = Iterator[tuple[str, BufferedReader | OSError]]
# Programs and their manuals speak of errors that they have not met.
_NO_LOG = re.compile(
    r"(?:^|/)(?:\.[^/.]|__MACOSX/|site-packages/)"
    r"|\.(?:pyc?|sh|sbatch|c|cc|cpp|cuh?|h|md|rst|ya?ml|toml|pth?|ckpt|safetensors|bin|np[yz])$"
)


def paths_in(folder: str) -> list[str]:
    paths = []
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        folders[:] = [name for name in folders if not _NO_LOG.search(f"{name}/")]
        paths += [os.path.join(parent, name) for name in names if not _NO_LOG.search(name)]
        _count(len(paths))
    return sorted(filter(os.path.isfile, paths), key=_in_natural_order)


def opened_in_turn(paths: list[str]) -> Members:
    for path in paths:
        try:
            file = open(path, "rb")  # noqa: SIM115
        except OSError as error:
            yield path, error
            continue
        with file:
            yield path, file


def is_a_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def is_a_zip(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def files_in_tar(chunks: Iterator[bytes]) -> Members:
    import tarfile

    try:
        with tarfile.open(fileobj=BufferedReader(_Chunks(chunks)), mode="r|") as archive:
            for number, member in enumerate(archive):
                _count(number)
                if member.isfile() and not _NO_LOG.search(member.name):
                    yield member.name.removeprefix("./"), _buffered(archive.extractfile(member))
    except tarfile.TarError as error:
        yield "", OSError(None, f"the archive is damaged ({error})")


def files_in_zip(file: BufferedReader) -> Members:
    import zipfile

    if not file.seekable():
        raise UsageError("it is a zip archive, which cannot be read from a pipe; name the file")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise UsageError("it is a damaged zip archive") from None
    _count(len(archive.namelist()))
    for name in sorted(archive.namelist(), key=_in_natural_order):
        if not (name.endswith("/") or _NO_LOG.search(name)):
            try:
                yield name, _buffered(archive.open(name))
            except (zipfile.BadZipFile, RuntimeError, ValueError) as error:  # or encrypted
                yield name, OSError(None, str(error))


def _count(files: int) -> None:
    if files > MOST_FILES:
        raise UsageError(f"it holds over {MOST_FILES:,} files; name the logs")


def _refuse(error: OSError) -> None:
    raise error


def _in_natural_order(name: str) -> list[str]:
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _buffered(member: IO[bytes] | None) -> BufferedReader:
    return BufferedReader(_Chunks(_read(member) if member else iter([])))


def _read(member: IO[bytes]) -> Iterator[bytes]:
    import tarfile
    import zipfile

    try:
        yield from iter(lambda: member.read(1 << 16), b"")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise OSError(None, f"the archive is damaged ({error})") from None


class _Chunks(RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
