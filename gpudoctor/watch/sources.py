"""Two ways to a copy of the job's output, neither of which changes what the job meets."""

import fcntl
import os
import re
import socket
import stat
import subprocess
import sys
import termios
import threading
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.watch import relay

_BLOCK, _PIPE_SIZE = 16 << 10, 1 << 20
_POLL = 0.25
_MOST_BEHIND = 64 << 20  # at the job's end; that takes about a second to read
_TOO_FAST = "it came faster than it could be read"
_OUR_NOTICE = re.compile(rb"gpudoctor: [^\n]*")


class Source:
    """This one reads nothing, and leaves the job its streams."""

    def __init__(self, unread: str = "") -> None:
        self.streams: dict[str, int] = {}  # for the job, in place of ours
        self.unread = unread

    def blocks(self) -> Iterator[bytes]:
        """Call it once the job has its streams."""
        return iter([])

    def end(self) -> None:
        """The job has ended, so `blocks` should give what is left."""


def sources_of_output() -> tuple[Source, Source]:
    """Standard error, and then standard output where that goes elsewhere."""
    are_open = os.get_inheritable(1) and os.get_inheritable(2)
    if are_open and os.path.sameopenfile(1, 2):  # their order is kept only if they go one way
        both = _source_of(2, "stderr")
        if both.streams:
            both.streams["stdout"] = both.streams["stderr"]
        return both, Source()
    return _source_of(2, "stderr"), _source_of(1, "stdout")


def _source_of(stream: int, name: str) -> Source:
    if not os.get_inheritable(stream):  # it was closed
        return Source()
    status = os.fstat(stream)
    if stat.S_ISREG(status.st_mode):
        try:
            return _FollowedFile(stream)
        except OSError as error:
            return Source(f"it goes to a file that cannot be read: {error.strerror}")
    is_a_device = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
    if is_a_device and not (os.isatty(stream) or status.st_rdev == os.stat(os.devnull).st_rdev):
        return Source("it goes to a device")
    return _Relayed(stream, name)


class _FollowedFile(Source):
    """The job keeps the file itself, so it can sync it and learns of a full disk."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self._file = open(f"/proc/self/fd/{stream}", "rb")  # noqa: SIM115
        appends = fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_APPEND
        self._file.seek(os.fstat(stream).st_size if appends else os.lseek(stream, 0, os.SEEK_CUR))
        self._stream, self._ended, self._last = stream, threading.Event(), 0

    def blocks(self) -> Iterator[bytes]:
        with self._file as file:
            try:
                while not (self._ended.is_set() and file.tell() >= self._last):
                    has_ended = self._ended.is_set()
                    if has_ended and self._last - file.tell() > _MOST_BEHIND:
                        file.seek(self._last - _MOST_BEHIND)
                        self.unread = _TOO_FAST
                    if block := file.read(_BLOCK) + file.readline(_BLOCK):
                        yield _OUR_NOTICE.sub(b"", block)
                    elif has_ended:
                        return
                    else:
                        self._ended.wait(_POLL)
                        if (
                            os.fstat(self._stream).st_size < file.tell()
                        ):  # emptied, as logrotate does
                            file.seek(0)
            except OSError as error:
                self.unread = f"its file could not be read: {error.strerror}"

    def end(self) -> None:
        with suppress(OSError):
            self._last = os.fstat(self._stream).st_size
        self._ended.set()


class _Relayed(Source):
    """A terminal or a pipe. The job gets another of the same kind, which a relay passes on."""

    def __init__(self, stream: int, name: str) -> None:
        super().__init__()
        source, self._sink = _terminal(stream) or _pipe()
        self.streams[name] = self._sink
        self._copy, theirs = socket.socketpair()
        with theirs:
            self._relay = subprocess.Popen(
                [sys.executable, "-I", "-S", relay.__file__, str(source), str(theirs.fileno())],
                pass_fds=[source, theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stream,
                cwd="/",
                start_new_session=True,
            )
        os.close(source)

    def blocks(self) -> Iterator[bytes]:
        os.close(self._sink)
        tail = b""
        with suppress(OSError), self._copy.makefile("rb") as copy:
            while block := copy.read(_BLOCK):
                tail = (tail + block[-64:])[-64:]
                yield block
        if tail.endswith(relay.DROPPED):
            self.unread = _TOO_FAST

    def end(self) -> None:
        with suppress(OSError):
            self._copy.shutdown(socket.SHUT_WR)


def _terminal(stream: int) -> tuple[int, int] | None:
    """A terminal like ours, but without newline translation, which ours will do."""
    with suppress(OSError, termios.error):
        settings = termios.tcgetattr(stream)
        settings[1] &= ~termios.OPOST
        source, sink = os.openpty()
        termios.tcsetattr(sink, termios.TCSANOW, settings)
        relay.copy_size(source, stream)
        return source, sink
    return None


def _pipe() -> tuple[int, int]:
    source, sink = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    return source, sink
