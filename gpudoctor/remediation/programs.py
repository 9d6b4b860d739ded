"""Finding system programs, and running them without a shell and without hanging."""

import os
import signal
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudoctor.text.units import list_text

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
    return next((path for path, weak in _copies(name) if weak is None), None)


def system_python() -> str | None:
    """Not one from the PATH: root may own its binary, and someone else its library."""
    return next((path for path, weak in _copies("python3", path=[]) if weak is None), None)


def why_not_found(names: list[str]) -> list[str]:
    """A sentence for each cause."""
    causes: dict[str | None, list[str]] = {}
    for name in dict.fromkeys(names):
        causes.setdefault(next((weak for _, weak in _copies(name)), None), []).append(name)
    return [
        f"{list_text(group)} {'is' if len(group) == 1 else 'are'} not installed"
        + (f" where it is safe to run: others than root can change {weak}." if weak else ".")
        for weak, group in causes.items()
    ]


def _copies(name: str, path: list[str] | None = None) -> Iterator[tuple[str, str | None]]:
    """Each program of that name, with its weak link."""
    for folder in (*_SYSTEM_FOLDERS, *(os.get_exec_path() if path is None else path)):
        file = os.path.join(folder, name)
        with suppress(OSError):
            if os.path.isabs(file) and os.path.isfile(file) and os.stat(file).st_mode & 0o111:
                yield file, _weak_link(file)


def _weak_link(path: str, is_a_parent: bool = False) -> str | None:
    """The file, a folder above it or a link on the way, if others than root can change that."""
    folder, status = os.path.dirname(path), os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        target = os.path.join(folder, os.readlink(path)).rstrip("/") or "/"
        weak = _weak_link(target, is_a_parent)
    else:
        # In a sticky folder such as /nix/store, others cannot replace a folder of root's.
        sticky = is_a_parent and status.st_mode & stat.S_ISVTX
        weak = path if status.st_mode & 0o022 and not sticky else None
    above = None if folder == path else _weak_link(folder, os.path.isdir(path))
    return above or weak or (path if status.st_uid != 0 else None)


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
