"""A script that passes the job's output on, and offers `watch` a copy.

It is a process of its own so that the job never waits for `watch`, and can outlive it. A copy that
is not taken in time is dropped, the oldest first.
"""

import ctypes
import fcntl
import os
import select
import signal
import socket
import sys
import termios
from contextlib import suppress

_PR_SET_NAME = 15
_READ, _MOST_KEPT = 1 << 16, 4 << 20
_MOST_LEFT = 32  # reads; a pipe holds no more, so the rest was written after the job's end
DROPPED = b"\0gpudoctor: dropped\n"


def copy_size(terminal: int, real: int = 2) -> None:
    with suppress(OSError):
        size = fcntl.ioctl(real, termios.TIOCGWINSZ, bytes(8))
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)


def _follow_settings(terminal: int, before: object) -> object:
    """curses sets up its terminal through standard output, but reads keys from the real one."""
    with suppress(termios.error):
        settings, real = termios.tcgetattr(terminal), termios.tcgetattr(2)
        settings[1] |= real[1] & termios.OPOST
        if settings != (before or real):
            termios.tcsetattr(2, termios.TCSANOW, settings)
        return settings
    return None


def _pass_on(source: int) -> bytes:
    try:
        data = os.read(source, _READ)
    except OSError:  # how a terminal says that its last writer has gone
        return b""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(2, rest) :]
        except BlockingIOError:
            select.select([], [2], [])
        except OSError:  # the job should find that out, as it would have
            return b""
    return data


def _relay_with_a_copy(source: int, copy: socket.socket) -> bool:
    """Until the output ends, or `watch` asks for the rest. Returns whether more may come."""
    kept, is_open, has_dropped, taker = bytearray(), True, False, copy.fileno()
    copy.setblocking(False)
    settings = None
    while is_open:
        readable, writable, _ = select.select([source, taker], [taker] if kept else [], [], 0.25)
        copy_size(source)
        settings = _follow_settings(source, settings)
        if taker in readable:
            break
        if source in readable:
            kept += (data := _pass_on(source))
            is_open, has_dropped = bool(data), has_dropped or len(kept) > _MOST_KEPT
            del kept[:-_MOST_KEPT]
        with suppress(OSError):
            del kept[: copy.send(kept[:_READ]) if writable else 0]
    for _ in range(_MOST_LEFT):
        if is_open and select.select([source], [], [], 0)[0]:
            kept += (data := _pass_on(source))
            is_open = bool(data)
    if not is_open:
        os.close(source)
    with suppress(OSError), copy:
        copy.settimeout(None if not is_open else 5)
        copy.sendall(kept + (DROPPED if has_dropped else b""))
    return is_open


def main(source: int, copy: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"gpudoctor-relay")
    # A scheduler signals every process, and the job may still have something to say.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if _relay_with_a_copy(source, socket.socket(fileno=copy)):
        while _pass_on(source):
            pass


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)
