"""The history file: SQLite, with one transaction for each use. docs/history.md has its format."""

import json
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, fields
from typing import Any
from urllib.parse import quote

from gpudoctor.model.codec import decode
from gpudoctor.model.history import Episode, KnownGpu
from gpudoctor.model.node import Counts

FORMAT_VERSION = 1
_APPLICATION_ID = 0x47505544  # "GPUD"
_MOST_ERRORS, _MOST_NOTES, _MOST_BOOTS = 100, 20, 100
_LARGEST = 256 << 20
_ONE_COMMIT = 0.2  # seconds
_SCHEMA = (
    """CREATE TABLE gpus (
        uuid TEXT PRIMARY KEY, host TEXT NOT NULL, pci TEXT, "index" INTEGER, name TEXT,
        serial TEXT, boot TEXT NOT NULL)""",
    """CREATE TABLE episodes (
        part TEXT NOT NULL, host TEXT NOT NULL, time REAL NOT NULL, date TEXT NOT NULL,
        fault TEXT NOT NULL, summary TEXT NOT NULL, is_error INTEGER NOT NULL, boot TEXT NOT NULL,
        first REAL NOT NULL, last REAL NOT NULL, sound_at REAL, latched INTEGER NOT NULL,
        cleared INTEGER NOT NULL)""",
    "CREATE INDEX episodes_by_part ON episodes (part)",
    "CREATE TABLE counts (boot TEXT PRIMARY KEY, parts TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Unusable(Exception):
    """The file cannot serve as a history, and has been left as it was."""


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self._rows: dict[int, tuple[int | None, Episode]] = {}  # by each episode's identity

    def gpus(self) -> list[KnownGpu]:
        return list(self._select(KnownGpu, 'gpus ORDER BY host, "index"').values())

    def put_gpu(self, gpu: KnownGpu) -> None:
        """Any other GPU that was at its address has been moved or replaced."""
        self._run(
            'UPDATE gpus SET pci = NULL, "index" = NULL WHERE (host = ? OR boot = ?) AND pci = ?',
            (gpu.host, gpu.boot, gpu.pci),
        )
        self._run("REPLACE INTO gpus VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(gpu))

    def episodes(self, part: str | None = None) -> list[Episode]:
        where, values = ("", ()) if part is None else ("WHERE part = ?", (part,))
        found = self._select(Episode, f"episodes {where} ORDER BY time, rowid", *values)
        self._rows |= {id(episode): (row, episode) for row, episode in found.items()}
        return list(found.values())

    def put_episode(self, episode: Episode) -> None:
        """Add or update it. Notes and errors are trimmed apart, so notes push out no error."""
        row, _ = self._rows.get(id(episode), (None, None))
        values, names = astuple(episode), _columns(Episode)
        written = self._run(
            f"REPLACE INTO episodes (rowid, {names}) VALUES (?{', ?' * len(values)})",
            (row, *values),
        )
        self._rows[id(episode)] = written.lastrowid, episode
        self._run(
            "DELETE FROM episodes WHERE rowid IN (SELECT rowid FROM episodes WHERE part = ? "
            "AND is_error = ? ORDER BY time DESC, rowid DESC LIMIT -1 OFFSET ?)",
            (episode.part, episode.is_error, _MOST_ERRORS if episode.is_error else _MOST_NOTES),
        )

    def counts(self, boot: str) -> dict[str, Counts]:
        row = self._run("SELECT parts FROM counts WHERE boot = ?", (boot,)).fetchone()
        found: dict[str, Counts] = decode(
            dict[str, Counts], json.loads(row[0] if row else "{}"), "counts"
        )
        return found

    def put_counts(self, boot: str, counts: dict[str, Counts]) -> None:
        self._run("REPLACE INTO counts VALUES (?, ?)", (boot, json.dumps(counts, default=vars)))
        self._run(
            "DELETE FROM counts WHERE rowid IN "
            "(SELECT rowid FROM counts ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (_MOST_BOOTS,),
        )

    def _select(self, kind: Any, source: str, *values: object) -> dict[int, Any]:
        """The records by row id. They are checked, since SQLite lets a column hold any type."""
        types: list[Any] = [item.type for item in fields(kind)]
        found = {}
        for number, *row in self._run(f"SELECT rowid, {_columns(kind)} FROM {source}", values):
            cells = [
                bool(cell) if its is bool else cell for cell, its in zip(row, types, strict=True)
            ]
            if not all(map(isinstance, cells, types)):
                raise Unusable("it is damaged")
            found[number] = kind(*cells)
        return found


def _columns(kind: Any) -> str:
    return ", ".join(f'"{item.name}"' for item in fields(kind))


@contextmanager
def opened(path: str, patience: float, writing: bool) -> Iterator[Store]:
    """All that the block writes is kept, or none of it. Only a writer makes the file."""
    with _as_unusable():
        _admit(path, writing)
        with _connect(path, "mode=rwc" if writing else "mode=rw", patience) as file:
            file.execute("PRAGMA synchronous = NORMAL")
            file.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield Store(_verified(file, writing))
            file.execute("COMMIT")


@contextmanager
def copied(path: str) -> Iterator[Store]:
    """A copy in memory, for a file that cannot be written. What the block writes is not kept."""
    with _as_unusable(), closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        with suppress(FileNotFoundError):  # then no check has kept anything yet
            _admit(path, writing=False)
            try:
                _copy(path, "mode=ro", copy)
            except sqlite3.OperationalError:  # past a lock; a torn copy fails the verification
                _copy(path, "immutable=1", copy)
        yield Store(_verified(copy, writing=True))


def _copy(path: str, how: str, copy: sqlite3.Connection) -> None:
    with _connect(path, how, _ONE_COMMIT) as file:
        file.execute("BEGIN")
        file.execute("PRAGMA user_version")  # takes the lock, or `backup` would wait for ever
        file.backup(copy)


def _connect(path: str, how: str, patience: float) -> "closing[sqlite3.Connection]":
    address = f"file:{quote(os.fsencode(path))}?{how}"
    return closing(sqlite3.connect(address, patience, isolation_level=None, uri=True))


@contextmanager
def _as_unusable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unusable(f"cannot use it: {error.strerror}") from None
    except sqlite3.OperationalError as error:
        is_damage = "no such" in str(error)  # table or column
        why = f"it is damaged: {error}" if is_damage else f"cannot use it: {error}"
        raise Unusable("it is locked by another program" if "locked" in why else why) from None
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        raise Unusable(f"it is damaged, or is no history: {error}") from None


def _admit(path: str, writing: bool) -> None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if not writing:
            raise
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("it is not a plain file")
    if status.st_size > _LARGEST:
        raise Unusable(f"it is over {_LARGEST >> 20} MiB, so it is no history")
    if status.st_size == 1:  # SQLite would take it for an empty database
        raise Unusable("it is damaged, or is no history")
    # Root could write it all the same.
    if writing and not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise Unusable("it is read-only")


def _verified(file: sqlite3.Connection, writing: bool) -> sqlite3.Connection:
    owner, version, tables = (
        file.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if not (owner or version or tables):
        file = file if writing else sqlite3.connect(":memory:")
        for statement in _SCHEMA:
            file.execute(statement)
    elif owner != _APPLICATION_ID:
        raise Unusable("it is some other program's database")
    elif version > FORMAT_VERSION:
        raise Unusable(
            f"its format version is {version}, and this gpudoctor knows {FORMAT_VERSION}"
        )
    elif file.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise Unusable("it is damaged")
    return file
