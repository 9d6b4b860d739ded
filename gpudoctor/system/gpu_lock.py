"""A lock on each GPU, so that two gpudoctors do not fail each other's allocation.

It is a bound name in the abstract socket namespace. Unlike a lock file it works between users
and across private /tmp directories, and it cannot outlive its holder.
"""

import errno
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from gpudoctor.system.forks import closed_in_forks, no_forks


def bind(name: str) -> socket.socket | None:
    """None if someone has the name."""
    with no_forks:
        token = socket.socket(socket.AF_UNIX)
        closed_in_forks.add(token)
    try:
        token.bind(f"\0gpudoctor/{name}")
    except OSError as error:
        token.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return token


def unbind(token: socket.socket) -> None:
    with no_forks:
        token.close()


@contextmanager
def gpu_locks(names: Iterable[str], keep_waiting: Callable[[], bool]) -> Iterator[bool]:
    """Yields whether all were granted. They are taken in order, which rules out a deadlock."""
    with ExitStack() as held:
        yield all(_take(held, name, keep_waiting) for name in sorted(set(names)))


def _take(held: ExitStack, name: str, keep_waiting: Callable[[], bool]) -> bool:
    while True:
        try:
            if token := bind(name):
                held.callback(unbind, token)
                return True
        except OSError:
            return True  # a sandbox without sockets; the look before allocating still guards
        if not keep_waiting():
            return False
        time.sleep(0.02)
