"""Verified copies between the host and a device."""

from __future__ import annotations

import ctypes
import os

from gpudoctor.probes.cuda.api import (
    Stopwatch,
    allocate,
    call,
    download,
    reports_failure,
    upload,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.records import ActiveTest, CopyResult, HostCopyResult

_SMALL_SIZE = 1 << 20
_COPY_SIZE = 64 << 20
_COPY_TRIES = 2
_TILE = (1 << 20) + 13  # no multiple of a page, so a misplaced page does not match
_libc = ctypes.CDLL(None)


@reports_failure
def small(test: ActiveTest, ordinal: int, limit: int | None, spare: int) -> None:
    contexts[ordinal].enter()
    sent = os.urandom(_SMALL_SIZE)
    address = allocate(len(sent))
    upload(address, sent)
    received = download(address, len(sent))
    call("cuMemFree_v2", address)
    test.copy = CopyResult(size=len(sent), first_wrong=first_difference(sent, received))


@reports_failure
def timed(test: ActiveTest, ordinal: int, limit: int | None, spare: int) -> None:
    contexts[ordinal].enter()
    sent, received, device = _pinned(), _pinned(), allocate(_COPY_SIZE)
    tile = os.urandom(_TILE)
    for offset in range(0, _COPY_SIZE, _TILE):
        ctypes.memmove(sent + offset, tile, min(_TILE, _COPY_SIZE - offset))
    stopwatch, first_wrong = Stopwatch(), None
    ups, downs = [], []
    # A wrong byte is carried along, so one comparison at the end covers every trip.
    for source in (sent, *[received] * _COPY_TRIES):
        stopwatch.start()
        call("cuMemcpyHtoD_v2", device, source, _COPY_SIZE)
        ups.append(stopwatch.stop())
        stopwatch.start()
        call("cuMemcpyDtoH_v2", received, device, _COPY_SIZE)
        downs.append(stopwatch.stop())
    if _libc.memcmp(ctypes.c_void_p(sent), ctypes.c_void_p(received), _COPY_SIZE):
        first_wrong = first_difference(*(ctypes.string_at(p, _COPY_SIZE) for p in (sent, received)))
    test.host_copy = HostCopyResult(
        size=_COPY_SIZE,
        first_wrong=first_wrong,
        to_device=round(_COPY_SIZE / min(ups)),
        from_device=round(_COPY_SIZE / min(downs)),
    )
    call("cuMemFree_v2", device)
    for buffer in (sent, received):
        call("cuMemFreeHost", buffer)


def _pinned() -> int:
    address = ctypes.c_void_p()
    call("cuMemHostAlloc", ctypes.byref(address), _COPY_SIZE, 0)
    return address.value or 0


def first_difference(sent: bytes, received: bytes) -> int | None:
    if sent == received:
        return None
    low, high = 0, len(sent)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sent[low:middle] == received[low:middle] else (low, middle)
    return low
