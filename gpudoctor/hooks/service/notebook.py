"""What a hook's runs remember for each other, and where they say what they did."""

import fcntl
import json
import os
import sys
import syslog
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpudoctor.hooks.service.decision import Notes
from gpudoctor.model.codec import ShapeError, decode, encode
from gpudoctor.system.state import STATE_FOLDER
from gpudoctor.text.terminal import escape_control


class Notebook:
    def __init__(self, path: str) -> None:
        self._path, self._complaint = path, ""
        self._unsaved: dict[str, Any] = {}

    @contextmanager
    def edit(self) -> Iterator[dict[str, Any]]:
        """Locked, because prologs run at once. Without the file, only this process keeps them."""
        try:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            self._complain(error)
            yield self._unsaved
            return
        with open(descriptor, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            pages: dict[str, Any] = {}
            with suppress(OSError, ValueError, TypeError):
                pages.update(json.load(file))
            before = json.dumps(pages)
            pages.update(self._unsaved)
            yield pages
            try:
                if (after := json.dumps(pages)) != before:
                    # Overwrite in place, which works even on a full disk.
                    file.truncate(os.pwrite(descriptor, after.encode(), 0))
                self._unsaved = {}
            except OSError as error:
                self._unsaved = pages
                self._complain(error)

    @contextmanager
    def notes(self) -> Iterator[Notes]:
        """The decision's own page."""
        with self.edit() as pages:
            notes = Notes()
            with suppress(ShapeError):
                notes = decode(Notes, pages.get("service", {}), "notes")
            yield notes
            pages["service"] = encode(notes)

    def _complain(self, error: OSError) -> None:
        if (complaint := f"cannot keep notes in {self._path}: {error.strerror}") != self._complaint:
            say(complaint)
        self._complaint = complaint


def make_state_folder() -> None:
    """From then on, every check on the node that may write there keeps its failed tests."""
    try:
        os.mkdir(STATE_FOLDER)
        os.chmod(STATE_FOLDER, 0o755)  # whatever the umask, since every user's check reads it
    except FileExistsError:
        pass
    except OSError as error:
        say(f"cannot make {STATE_FOLDER}, so failed tests may be forgotten: {error.strerror}")


def say(text: str) -> None:
    """slurmd keeps a hook's output only at its debug levels."""
    line = escape_control(text)
    syslog.openlog("gpudoctor", syslog.LOG_PID)
    syslog.syslog(syslog.LOG_WARNING, line)
    with suppress(OSError):
        print(f"gpudoctor: {line}", file=sys.stderr)
