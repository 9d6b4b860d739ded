"""A handle on one process, whatever becomes of its PID.

These are the system calls themselves, because conda's Python is built without `os.pidfd_open`.
"""

import ctypes
import os

_SEND_SIGNAL, _OPEN = 424, 434  # the same on x86-64, Arm and POWER
_libc = ctypes.CDLL(None, use_errno=True)


def open_pidfd(pid: int) -> int | None:
    """None if the process has gone, before Linux 5.3, and where a sandbox forbids it."""
    descriptor: int = _libc.syscall(_OPEN, pid, 0)
    return None if descriptor < 0 else descriptor


def send_signal(pidfd: int, number: int) -> None:
    if _libc.syscall(_SEND_SIGNAL, pidfd, int(number), None, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
