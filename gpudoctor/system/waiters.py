"""The queue of `--wait`, which is a set of abstract socket names as the leases are.

A waiter renews its name each second. One that does not, because it is frozen or is no waiter at
all, soon counts for nothing.
"""

import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpudoctor.system import leases
from gpudoctor.system.gpu_lock import bind, unbind
from gpudoctor.system.leases import IDENTITY, MEBIBYTES, MILLISECONDS, UUID
from gpudoctor.system.procfs import process

_RENEWAL, _LAPSE = 1.0, 5.0  # seconds
_TICKET = rf"wait/(\d{{1,16}})/({IDENTITY})"  # microseconds on the monotonic clock, and who
_LONGEST_QUEUE = 1024


class Waiter(NamedTuple):
    ticket: tuple[int, str]
    pid: int | None  # None in another PID namespace
    wanted: int  # of its devices
    size: int
    uuids: frozenset[str]  # the devices that could serve it

    @property
    def seconds(self) -> float:
        return max(0.0, time.monotonic() - self.ticket[0] / 1e6)


def waiters() -> list[Waiter]:
    """The first to come is first."""
    requests, devices = leases.bound_names(
        rf"{_TICKET}/([1-9]\d{{0,3}})/({MEBIBYTES})/({MILLISECONDS})", rf"{_TICKET}/on/({UUID})"
    )
    uuids = defaultdict(list)
    for came, who, uuid in devices:
        uuids[came, who].append(uuid)
    fresh = {
        (came, who): (int(wanted), int(size) << 20)
        for came, who, wanted, size, renewed in requests
        if 0 <= time.monotonic() - int(renewed) / 1000 < _LAPSE and uuids[came, who]
    }
    found = (
        Waiter((int(came), who), leases.pid_of(who), *terms, frozenset(uuids[came, who]))
        for (came, who), terms in fresh.items()
    )
    queue = sorted(found, key=lambda one: one.ticket)[:_LONGEST_QUEUE]
    return [one for one in queue if not _is_stopped(one.pid)]


def place_among(ahead: Iterable[Waiter], uuids: Collection[str]) -> int:
    """It counts only those that could take one of these devices."""
    return 1 + sum(not waiter.uuids.isdisjoint(uuids) for waiter in ahead)


def _is_stopped(pid: int | None) -> bool:
    task = process(pid) if pid else None
    return task is not None and task.state == "T"


class Place:
    """A request's place in the queue. Others see it only while it wants some device."""

    def __init__(self, came: float, wanted: int, size: int) -> None:
        self._ticket = (int(came * 1e6), leases.identity())
        self._name = f"wait/{self._ticket[0]}/{self._ticket[1]}"
        self._terms = f"{wanted}/{leases.mebibytes(size)}"
        self._devices: dict[str, socket.socket] = {}
        self._renewals: deque[socket.socket] = deque()
        self._left = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *_: object) -> None:
        self.want([])
        self._left.set()
        if self._renewer.is_alive():
            self._renewer.join()
        for token in self._renewals:
            unbind(token)

    def want(self, uuids: Iterable[str]) -> None:
        wanted = set(uuids)
        for uuid in wanted - self._devices.keys():
            if token := bind(f"{self._name}/on/{uuid}"):
                self._devices[uuid] = token
        for uuid in self._devices.keys() - wanted:
            unbind(self._devices.pop(uuid))
        if wanted and self._renewer.ident is None:
            self._renew()
            self._renewer.start()

    def ahead(self) -> list[Waiter]:
        return [one for one in waiters() if one.ticket < self._ticket]

    def _keep_renewing(self) -> None:
        while not self._left.wait(_RENEWAL):
            self._renew()

    def _renew(self) -> None:
        if token := bind(f"{self._name}/{self._terms}/{int(time.monotonic() * 1000)}"):
            self._renewals.append(token)
        # The kernel's list is not read at one instant, so the name before stays too.
        while len(self._renewals) > 2:
            unbind(self._renewals.popleft())
