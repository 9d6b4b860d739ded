"""Holding a device's free memory, and giving it back before a job that is starting needs it.

A new context lowers the free memory within milliseconds, in whichever container it is made, and
then takes 50 ms or more to finish. The driver holds it up while we free our memory. So the job
finds the card empty, provided that we begin to free in that time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpudoctor.probes.cuda.api import (
    MULTIPROCESSOR_COUNT,
    OUT_OF_MEMORY,
    Context,
    CudaError,
    allocate,
    ask_int,
    call,
    free_bytes,
)

PAGE = 2 << 20
# Half as much again as a bare context, which on Hopper takes 106 MiB and 3.1 for each SM.
_ROOM, _ROOM_FOR_EACH_SM = 160 << 20, 4800 << 10
_OUR_OWN = 8 << 20  # what our copies between GPUs may take. A context begins with 16 MiB.
_QUIET = 0.012  # seconds. Near its end, a context that is being made allocates more often.
_POLL = 0.002


class MemoryWanted(Exception):
    """Someone else has begun to use the device, and the memory has been given back."""


class Hold:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self._released = threading.Event()
        self.regions: list[tuple[int, int]] = []
        self.size = self.room = 0
        self.free, self._still_since = free_bytes(), time.monotonic()

    def note_free_memory(self) -> None:
        """From now on, less free memory than this means that a job is starting."""
        if not self.regions and (free := free_bytes()) != self.free:
            self.free, self._still_since = free, time.monotonic()

    def take_a_little(self, limit: int) -> None:
        self.note_free_memory()
        self.room = 0
        self._allocate(min(limit, self.free // 4))

    def take_all(self) -> None:
        """All but the room for a context. A thread watches for as long as it is held."""
        time.sleep(max(0.0, self._still_since + _QUIET - time.monotonic()))
        if free_bytes() < self.free:
            raise MemoryWanted
        count = ask_int("cuDeviceGetAttribute", MULTIPROCESSOR_COUNT, self._context.device)
        self.room = min(_ROOM + _ROOM_FOR_EACH_SM * count, self.free // 4)
        self._allocate(self.free - self.room, watchful=True)
        self._give_way()
        threading.Thread(target=self._watch, args=[self._released], daemon=True).start()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For queueing work on the memory. Freeing it waits for that work, so keep it short."""
        with self._lock:
            if self._released.is_set():
                raise MemoryWanted
            yield

    def release(self) -> None:
        with self._lock:
            self._released.set()
            while self.regions:
                call("cuMemFree_v2", self.regions.pop()[0])

    def _watch(self, released: threading.Event) -> None:
        # The test itself meets the same CUDA error, and reports it.
        with suppress(MemoryWanted, CudaError):
            self._context.enter()
            while not released.wait(_POLL):
                self._give_way()

    def _give_way(self) -> None:
        if free_bytes() < self.free - self.size - _OUR_OWN:
            self.release()
            raise MemoryWanted

    def _allocate(self, wanted: int, watchful: bool = False) -> None:
        """One block if the driver will give it; otherwise ever smaller ones."""
        self._released, self.size = threading.Event(), 0
        pages = chunk = max(1, wanted // PAGE)
        while chunk := min(chunk, pages):
            try:
                self.regions.append((allocate(chunk * PAGE), chunk * PAGE))
                self.size, pages = self.size + chunk * PAGE, pages - chunk
            except CudaError as error:
                if error.code != OUT_OF_MEMORY or (chunk == 1 and not self.regions):
                    raise
                if watchful:  # a job may be why the block was refused
                    self._give_way()
                chunk //= 2
