"""Finding system programs, and running them without a shell and without hanging."""

import os
import signal
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/bin", "/sbin", "/bin", "/run/current-system/sw/bin")


class ProgramResult(NamedTuple):
    status: int | None  # None if it did not end in time
    out: str
    err: str

    @property
    def complaint(self) -> str:
        said = " ".join((self.err.strip() or self.out.strip()).split())[-400:]
        return said or f"exit status {self.status}"


def find_program(name: str) -> str | None:
    """It may be run as root, so nobody else may be able to change what its path leads to."""
    for folder in (*_SYSTEM_FOLDERS, *os.get_exec_path()):
        path = os.path.join(folder, name)
        with suppress(OSError):
            runs = os.path.isabs(path) and os.path.isfile(path) and os.stat(path).st_mode & 0o111
            if runs and _only_root_can_change(path):
                return path
    return None


def _only_root_can_change(path: str, is_a_parent: bool = False) -> bool:
    """That goes for each folder above it, and each link on the way."""
    folder, status = os.path.dirname(path), os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        target = os.path.join(folder, os.readlink(path)).rstrip("/") or "/"
        own = _only_root_can_change(target, is_a_parent)
    else:
        # In a sticky folder such as /nix/store, others cannot replace a folder of root's.
        sticky = is_a_parent and status.st_mode & stat.S_ISVTX
        own = bool(sticky) or not status.st_mode & 0o022
    if not own or status.st_uid != 0:
        return False
    return folder == path or _only_root_can_change(folder, os.path.isdir(path))


def run_program(
    argv: Sequence[str], timeout: float = 20, stdin: str | None = None
) -> ProgramResult:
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
            return ProgramResult(127, "", f"{argv[0]}: {error.strerror}")
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            return ProgramResult(None, "", f"it did not finish within {timeout:.0f} s")
        out.seek(0)
        err.seek(0)
        return ProgramResult(status, out.read(), err.read())
