"""Verified copies between the host and a device."""

from __future__ import annotations

import ctypes
import os

from gpudoctor.probes.cuda.api import (
    Stopwatch,
    allocate,
    call,
    download,
    new_stream,
    reports_failure,
    upload,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.records import ActiveTest, CopyResult, HostCopyResult

_SMALL_SIZE = 1 << 20
_COPY_SIZE = 64 << 20
_COPY_TRIES = 2
# No multiples of a page, so that a misplaced page does not match.
_TILE, _SMALL_TILE = (1 << 20) + 13, 4096 + 13
_libc = ctypes.CDLL(None)


@reports_failure
def small(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    contexts[ordinal].enter()
    sent = (os.urandom(_SMALL_TILE) * 256)[:_SMALL_SIZE]
    address = allocate(len(sent))
    upload(address, sent)
    received = download(address, len(sent))
    call("cuMemFree_v2", address)
    test.copy = CopyResult(size=len(sent), first_wrong=first_difference(sent, received))


@reports_failure
def timed(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    contexts[ordinal].enter()
    sent, received, device = _random_pinned(), _pinned(), allocate(_COPY_SIZE)
    stopwatch = Stopwatch()
    ups, downs = [], []
    # A wrong byte is carried along, so one comparison at the end covers every trip.
    for source in (sent, *[received] * _COPY_TRIES):
        stopwatch.start()
        call("cuMemcpyHtoD_v2", device, source, _COPY_SIZE)
        ups.append(stopwatch.stop())
        stopwatch.start()
        call("cuMemcpyDtoH_v2", received, device, _COPY_SIZE)
        downs.append(stopwatch.stop())
    test.host_copy = HostCopyResult(
        size=_COPY_SIZE,
        first_wrong=_compare(sent, received),
        to_device=round(_COPY_SIZE / min(ups)),
        from_device=round(_COPY_SIZE / min(downs)),
    )
    call("cuMemFree_v2", device)
    for buffer in (sent, received):
        call("cuMemFreeHost", buffer)


class Traffic:
    """Copies to and fro beside other work. A wrong byte is carried along until it is looked for."""

    def __init__(self) -> None:
        self._sent, self._received = _random_pinned(), _pinned()
        self._device, self._stream = allocate(_COPY_SIZE), new_stream()
        self._source = self._sent

    def start(self) -> None:
        call("cuMemcpyHtoDAsync_v2", self._device, self._source, _COPY_SIZE, self._stream)
        call("cuMemcpyDtoHAsync_v2", self._received, self._device, _COPY_SIZE, self._stream)
        self._source = self._received

    def result(self) -> CopyResult:
        call("cuCtxSynchronize")
        return CopyResult(size=_COPY_SIZE, first_wrong=_compare(self._sent, self._received))


def _compare(sent: int, received: int) -> int | None:
    if not _libc.memcmp(ctypes.c_void_p(sent), ctypes.c_void_p(received), _COPY_SIZE):
        return None
    return first_difference(*(ctypes.string_at(p, _COPY_SIZE) for p in (sent, received)))


def _random_pinned() -> int:
    address, tile = _pinned(), os.urandom(_TILE)
    for offset in range(0, _COPY_SIZE, _TILE):
        ctypes.memmove(address + offset, tile, min(_TILE, _COPY_SIZE - offset))
    return address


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
