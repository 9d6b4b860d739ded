"""The full and stress levels' tests on one device."""

import ctypes
import os
import time

from gpudoctor.probes.cuda.api import Context, Stopwatch, allocate, call, reports_failure
from gpudoctor.probes.cuda.compute import first_difference, known_answers
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.memory import MemoryTest
from gpudoctor.workers.server import put

_COPY_SIZE = 64 << 20
_COPY_TRIES = 2
_TILE = (1 << 20) + 13  # no multiple of a page, so a misplaced page does not match
_libc = ctypes.CDLL(None)
_stressed: dict[int, MemoryTest] = {}


@reports_failure
def open_context(ordinal: int) -> None:
    contexts[ordinal] = Context(ordinal)


@reports_failure
def march(ordinal: int, limit: int | None, spare: int) -> None:
    test = MemoryTest(contexts[ordinal].enter(), limit, spare)
    seconds = test.march_c_minus()
    put(march=test.result(), march_rate=round(10 * test.size / seconds))
    test.free()


@reports_failure
def stress(ordinal: int, limit: int | None, spare: int, seconds: float) -> None:
    """One round. The memory stays allocated for the next."""
    context, until = contexts[ordinal].enter(), time.monotonic() + seconds
    if ordinal not in _stressed:
        _stressed[ordinal] = MemoryTest(context, limit, spare + (64 << 20))  # for the answers
    while True:
        _stressed[ordinal].march_c_minus()
        memory, compute = _stressed[ordinal].result(), known_answers(context)
        if memory["bad_words"] or compute["wrong"] or time.monotonic() >= until:
            break
    put(march=memory, **({"compute": compute} if compute["wrong"] else {}))


@reports_failure
def host_copies(ordinal: int) -> None:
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
    put(
        host_copy={
            "size": _COPY_SIZE,
            "first_wrong": first_wrong,
            "to_device": round(_COPY_SIZE / min(ups)),
            "from_device": round(_COPY_SIZE / min(downs)),
        }
    )
    call("cuMemFree_v2", device)
    for buffer in (sent, received):
        call("cuMemFreeHost", buffer)


def _pinned() -> int:
    address = ctypes.c_void_p()
    call("cuMemHostAlloc", ctypes.byref(address), _COPY_SIZE, 0)
    return address.value or 0
