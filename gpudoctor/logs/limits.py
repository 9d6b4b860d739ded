"""How much `explain` unpacks in all, counted across archives that are nested."""

import os
from contextlib import suppress
from typing import BinaryIO

from gpudoctor.model.errors import UsageError

MOST_FILES = 20_000
LARGEST_UNPACKED = 16 << 30
SAMPLE = 256 << 20  # unpacked bytes that show what the rest of a file will come to


class PastALimit(UsageError):
    """The input is too large. All of it is refused, and not only one file in it."""


class Budget:
    def __init__(self) -> None:
        self._files = self._unpacked = 0
        # Of the file that is being read and is in no archive.
        self._file: BinaryIO | None = None
        self._size = self._consumed = self._produced = 0

    def begin(self, file: BinaryIO) -> None:
        self._file = file
        self._size = self._consumed = self._produced = 0
        with suppress(OSError):  # text in memory has no descriptor
            self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0

    def count_files(self, files: int, ahead: int = 0) -> None:
        self._files += files
        if self._files + ahead > MOST_FILES:
            raise PastALimit(f"it holds over {MOST_FILES:,} files; name the logs")

    def reserve(self, size: int) -> None:
        """Count the bytes that an archive says it holds."""
        self._unpacked += size
        if self._unpacked > LARGEST_UNPACKED:
            raise PastALimit(f"it unpacks to {_too_much()}")

    def count_bytes(self, size: int) -> None:
        """For a compressed stream. To unpack it up to the limit would take minutes."""
        self.reserve(size)
        if not (self._file and self._size):
            return
        self._produced += size
        self._consumed = max(self._consumed, self._file.tell(), 1)
        expected = self._produced * self._size / self._consumed
        if self._produced > SAMPLE and expected > LARGEST_UNPACKED:
            raise PastALimit(
                f"going by its first {self._produced >> 20} MiB, it unpacks to {_too_much()}"
            )


def _too_much() -> str:
    return f"over {LARGEST_UNPACKED >> 30} GiB; give a part of it"
