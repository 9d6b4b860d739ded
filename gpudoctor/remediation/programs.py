"""Finding system programs, and running them without a shell and without hanging."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/bin", "/sbin", "/bin", "/run/current-system/sw/bin")


class Result(NamedTuple):
    status: int | None  # None if it did not end in time
    out: str
    err: str

    @property
    def complaint(self) -> str:
        said = " ".join((self.err.strip() or self.out.strip()).split())[-400:]
        return said or f"exit status {self.status}"


def find_program(name: str) -> str | None:
    """Only a file that root owns will do, because it may be run as root."""
    for folder in (*os.get_exec_path(), *_SYSTEM_FOLDERS):
        path = os.path.join(folder, name)
        with suppress(OSError):
            status = os.stat(path)
            trusted = status.st_uid == 0 and not status.st_mode & 0o022
            if os.path.isabs(path) and trusted and os.path.isfile(path) and status.st_mode & 0o111:
                return path
    return None


def run_program(argv: Sequence[str], timeout: float = 20, stdin: str | None = None) -> Result:
    # Files, not pipes: a process stuck in the kernel would keep a pipe open for ever.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as source,
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as err,
    ):
        source.write(stdin or "")
        source.seek(0)
        try:
            # A group of its own keeps Ctrl-C from it, and keeps the terminal that sudo remembers.
            process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=out,
                stderr=err,
                env={**os.environ, "LC_ALL": "C"},
                umask=0o022,
                preexec_fn=os.setpgrp,
            )
        except OSError as error:
            return Result(127, "", f"{argv[0]}: {error.strerror}")
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            return Result(None, "", f"it did not finish within {timeout:.0f} s")
        out.seek(0)
        err.seek(0)
        return Result(status, out.read(), err.read())
