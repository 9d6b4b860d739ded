"""The files that keep each GPU's failed tests. docs/history.md has their format."""

import fcntl
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpudoctor.model.codec import decode, encode
from gpudoctor.model.standing import GpuRecord
from gpudoctor.system.clock import within

FORMAT_VERSION = 1
_LARGEST, _MOST_PASSED = 16 << 20, 1000
_PATIENCE = 2.0  # seconds; a file on a server that has gone would hold the check for ever

Change = Callable[[list[GpuRecord]], list[GpuRecord]]


class Damaged(ValueError):
    """The file holds no record that any release has written."""


class RecordFile:
    """What goes wrong is kept in `problem`, since a check must answer all the same."""

    def __init__(self, path: str) -> None:
        self.path, self.problem = path, ""
        self.records: list[GpuRecord] = []
        self._attempt(self._read)

    @property
    def is_writable(self) -> bool:
        return os.access(os.path.dirname(self.path), os.W_OK)

    def update(self, change: Change) -> None:
        """The change counts for this check even where it cannot be kept."""
        before, self.records = self.records, change(self.records)
        has_news = _failures(before) != _failures(self.records)
        if self.records != before and (has_news or self.is_writable):
            self._attempt(partial(self._write, change))

    def _attempt(self, work: Callable[[], list[GpuRecord]]) -> None:
        def guarded() -> list[GpuRecord] | str:
            try:
                return work()
            except OSError as error:
                return f"cannot use it: {error.strerror}"
            except ValueError as error:
                return str(error)

        outcome = within(_PATIENCE, guarded)
        if isinstance(outcome, list):
            self.records = outcome
        else:
            self.problem = f"{self.path}: {outcome or 'it did not answer'}"

    def _read(self) -> list[GpuRecord]:
        try:
            with open(self.path, "rb") as file:
                document = json.loads(file.read(_LARGEST))
            version = decode(int, document["version"], "version")
            if version <= FORMAT_VERSION:
                records: list[GpuRecord] = decode(list[GpuRecord], document["gpus"], "gpus")
                return records
        except FileNotFoundError:
            return []
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Damaged("it is damaged") from None
        raise ValueError(f"its format version is {version}, and we know {FORMAT_VERSION}")

    def _write(self, change: Change) -> list[GpuRecord]:
        with open(f"{self.path}.lock", "ab", opener=partial(_open, mode=0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                records = change(self._read())
            except Damaged:  # or no later failure could stand
                os.replace(self.path, f"{self.path}.damaged")
                records = change([])
            passed = [one for one in records if not one.failed][-_MOST_PASSED:]
            gpus = [*(one for one in records if one.failed), *passed]
            with suppress(FileNotFoundError):
                os.unlink(draft := f"{self.path}.new")
            with open(draft, "x", opener=partial(_open, mode=0o644)) as file:
                os.fchmod(file.fileno(), 0o644)  # every user's check must see it
                json.dump({"version": FORMAT_VERSION, "gpus": encode(gpus)}, file, indent=1)
                file.flush()
                os.fsync(file.fileno())  # a bad GPU often takes the machine down
            os.replace(draft, self.path)
        return records


def _open(path: str, flags: int, mode: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, mode)


def _failures(records: list[GpuRecord]) -> dict[str, object]:
    return {one.uuid: one.failed for one in records if one.failed}
