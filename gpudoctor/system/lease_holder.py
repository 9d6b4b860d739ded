"""A script that keeps the sockets it inherited open until a process ends, or for some seconds.

A job that held its own leases could close them, or pass them to children that outlive it. The
process is named by a descriptor, a pidfd or its open stat file, so a reused PID is not mistaken.
"""

import ctypes
import os
import select
import sys
import time

_PR_SET_NAME = 15


def _is_running(stat: int) -> bool:
    try:
        fields = os.pread(stat, 4096, 0).rpartition(b") ")[2].split()
    except OSError:
        return False
    state, threads = fields[0], int(fields[17])
    return state not in (b"Z", b"X") or threads > 1


def main(kind: str, number: int) -> None:
    if os.fork():  # the job must not find a child that it never started
        return
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"gpudoctor-lease")
    if kind == "seconds":
        time.sleep(number)
    elif kind == "pidfd":
        poll = select.poll()
        poll.register(number, select.POLLIN)
        poll.poll()
    else:
        while _is_running(number):
            time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)
