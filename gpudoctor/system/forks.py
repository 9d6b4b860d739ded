"""Keeping our descriptors out of a fork that another thread of the caller makes.

A fork that does not exec keeps every descriptor. With a socket it would keep a GPU's lock or
lease, and with the pipes of a worker that is starting it would keep us waiting for their end.
"""

import os
import threading
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    import socket

no_forks = threading.RLock()  # os.fork() waits for it
closed_in_forks: "WeakSet[socket.socket]" = WeakSet()


def _in_the_fork() -> None:
    for token in list(closed_in_forks):
        token.close()
    no_forks.release()


os.register_at_fork(
    before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=_in_the_fork
)
