"""Becoming the user's command, with nothing of ours left in it."""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from gpudoctor.model.errors import CannotRunError
from gpudoctor.system import lease_holder
from gpudoctor.system.inherited import hand_back
from gpudoctor.system.pidfd import open_pidfd

T = TypeVar("T")
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


def _cannot_run(program: str, error: int | None) -> CannotRunError:
    if error == errno.ENOENT:
        return CannotRunError(f"{program}: command not found", _NOT_FOUND)
    return CannotRunError(f"{program}: {os.strerror(error or errno.EACCES)}", _NOT_EXECUTABLE)


def locate(program: str) -> str:
    """Done first, so that a misspelt command does not queue for ten minutes."""
    if not program:
        raise _cannot_run(program, errno.ENOENT)
    folders = [""] if "/" in program else os.get_exec_path()
    paths = [path for folder in folders if os.path.exists(path := os.path.join(folder, program))]
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise _cannot_run(program, errno.EACCES if paths else errno.ENOENT)


def callers_environment() -> dict[str, str]:
    """Under the C locale Python adds LC_CTYPE to its own, which the job did not ask for."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as original:
        entries = (os.fsdecode(entry).partition("=") for entry in original.read().split(b"\0"))
        locale = {name: value for name, _, value in entries if name == "LC_CTYPE"}
        environment.pop("LC_CTYPE", None)
        environment |= locale
    return environment


def keep_open(descriptors: list[int], pid: int | None = None) -> None:
    """Keep these open exactly as long as that process lasts, or this one, whatever it becomes."""
    if not descriptors:
        return
    if pid is None and os.getpid() == 1:  # it would adopt the holder; when it ends, all else does
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        return
    pid = pid or os.getpid()
    kind, handle = "pidfd", open_pidfd(pid)
    if handle is None:
        kind, handle = "stat", os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    _start_holder([kind, str(handle)], [handle, *descriptors])


def keep_open_for(descriptors: list[int], seconds: float) -> None:
    if descriptors:
        _start_holder(["seconds", str(round(seconds))], descriptors)


def _start_holder(arguments: list[str], descriptors: list[int]) -> None:
    nothing = subprocess.DEVNULL
    subprocess.run(
        [sys.executable, "-I", "-S", lease_holder.__file__, *arguments],
        pass_fds=descriptors,
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        cwd="/",
        start_new_session=True,
        check=True,
    )


def execute(start: Callable[[str, list[str]], T], path: str, arguments: Sequence[str]) -> T:
    """Call `start` as a shell would: a script with no #! line goes to sh."""
    try:
        try:
            return start(path, list(arguments))
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return start("/bin/sh", ["sh", path, *arguments[1:]])
    except OSError as error:
        raise _cannot_run(arguments[0], error.errno) from None


def become(path: str, arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    hand_back()
    execute(lambda program, words: os.execve(program, words, environment), path, arguments)
