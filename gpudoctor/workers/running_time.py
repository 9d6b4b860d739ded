"""A monotonic clock that stands still while this process does: Ctrl-Z, or `scontrol suspend`."""

import threading
import time

TICK = 0.25
_SHORTEST_PAUSE = 1.0


class RunningClock:
    """It starts at `time.monotonic()`. A thread reads it at each tick, so a gap is a pause."""

    def __init__(self) -> None:
        self._read_at, self._paused = time.monotonic(), 0.0
        self._lock, self._ended = threading.Lock(), threading.Event()
        threading.Thread(target=self._tick, name="gpudoctor clock", daemon=True).start()

    def now(self) -> float:
        with self._lock:
            real = time.monotonic()
            if real - self._read_at > _SHORTEST_PAUSE and not self._ended.is_set():
                self._paused += real - self._read_at
            self._read_at = real
            return real - self._paused

    def wait(self, event: threading.Event, until: float) -> bool:
        while not event.wait(max(0.0, until - self.now())):
            if self.now() >= until:
                return False
        return True

    def end(self) -> None:
        self._ended.set()

    def _tick(self) -> None:
        while not self._ended.wait(TICK):
            self.now()
