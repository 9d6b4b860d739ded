"""The ranks of one job on one machine meet, so that the first can speak for all.

They use an abstract socket. Any user can reach one, so each side checks who the other is.
"""

import hashlib
import json
import os
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from gpudoctor.model.errors import UsageError
from gpudoctor.system.rank_env import job_name
from gpudoctor.text.units import duration_text, list_text, plural

_LONGEST_MESSAGE = 1 << 16
_CREDENTIALS = struct.Struct("iII")  # PID, user and group


def _address() -> str:
    digest = hashlib.sha256(os.fsencode(job_name())).hexdigest()[:32]
    return f"\0gpudoctor/ranks/{os.geteuid()}/{digest}"


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _is_of_this_user(peer: socket.socket) -> bool:
    raw = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(raw)[1] == os.geteuid())


def _absent(ranks: list[int], seconds: float) -> UsageError:
    return UsageError(
        f"--ranks: local {plural('rank', len(ranks))} {list_text(ranks)} did not come within "
        f"{duration_text(seconds)}. Every rank must be started through `gpudoctor run --ranks`"
    )


class Meeting:
    """The first rank's side."""

    def __init__(self, count: int, seconds: float) -> None:
        """Waits for the other ranks. `layouts` then has the devices as each of them found them."""
        self.layouts: dict[int, list[str]] = {}
        self._peers: list[int] = []
        until = time.monotonic() + seconds
        with _socket() as listener:
            try:
                listener.bind(_address())
            except OSError:
                raise UsageError("--ranks: another process is local rank 0 of this job") from None
            listener.listen(count)
            while absent := [rank for rank in range(1, count) if rank not in self.layouts]:
                if time.monotonic() >= until:
                    raise _absent(absent, seconds)
                with suppress(OSError, ValueError):  # a rank that has died is not heard
                    self._admit(listener)

    def _admit(self, listener: socket.socket) -> None:
        listener.settimeout(1)
        peer = listener.accept()[0]
        if _is_of_this_user(peer):
            rank, layout = json.loads(peer.recv(_LONGEST_MESSAGE))
            self.layouts[rank] = layout
            # It stays open until we end. A launcher kills every rank once one has failed, so the
            # others must not give up before we have said why.
            self._peers.append(peer.detach())
        else:
            peer.close()

    def answer(self, plan: dict[str, Any], descriptors: list[int]) -> None:
        for descriptor in self._peers:
            with socket.socket(fileno=descriptor) as peer, suppress(OSError):
                socket.send_fds(peer, [json.dumps(plan).encode()], descriptors)


def attend(rank: int, layout: list[str], seconds: float) -> tuple[dict[str, Any], list[int]] | None:
    """Another rank's side. Returns the first rank's answer, or None if that ended without one."""
    until = time.monotonic() + seconds
    with _socket() as first:
        while first.connect_ex(_address()):
            if time.monotonic() >= until:
                raise _absent([0], seconds)
            time.sleep(0.02)
        if not _is_of_this_user(first):
            raise UsageError("--ranks: another user's process poses as local rank 0 of this job")
        with suppress(OSError):
            first.send(json.dumps([rank, layout]).encode())
            message, descriptors, _, _ = socket.recv_fds(first, _LONGEST_MESSAGE, 1)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            if message:
                return json.loads(message), descriptors
    return None
