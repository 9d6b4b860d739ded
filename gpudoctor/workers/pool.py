"""All the workers of one check, and its deadline."""

import sys
import threading
from collections.abc import Mapping

from gpudoctor.workers import spares
from gpudoctor.workers.client import Worker
from gpudoctor.workers.running_time import RunningClock

_GRACE = 0.5  # how far past the deadline a killed worker is waited for
_LONGEST_EXIT = 5.0


class WorkerPool:
    def __init__(self, timeout: float, visible: str | None = None) -> None:
        """With `visible`, workers see that in place of the caller's CUDA_VISIBLE_DEVICES."""
        self._changes = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        self._clock = RunningClock()
        self.now = self._clock.now  # every time here is by this clock
        self.began = self.now()
        self.deadline = self.began + timeout
        self.closed = False
        self.has_stuck_workers = False
        self._workers: list[Worker] = []
        self._lock = threading.Lock()

    @property
    def remaining(self) -> float:
        return 0.0 if self.closed else max(0.0, self.deadline - self.now())

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in self._workers}

    def within(self, seconds: float = float("inf"), share: float = 1.0) -> float:
        """The time `seconds` from now, but at most that share of the time left."""
        return self.now() + min(seconds, self.remaining * share)

    def spawn(
        self, role: str, changes: Mapping[str, str | None] | None = None, python: str | None = None
    ) -> Worker:
        changes = {**self._changes, **(changes or {})}
        spare = None if python else spares.take(role, changes, self._clock)
        worker = spare or Worker(role, changes, python, self._clock)
        with self._lock:
            self._workers.append(worker)
            if self.closed:
                worker.kill()
        return worker

    def restart_call_clocks(self) -> None:
        for worker in list(self._workers):
            worker.restart_call_clocks()

    def kill(self, *workers: Worker) -> list[Worker]:
        """Kill workers and wait until their GPU memory is free. Returns any that would not go."""
        if isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self.closed = True  # or a step that still waits would report this kill as a fault
        for worker in workers:
            worker.kill()
        until = min(self.now() + _LONGEST_EXIT, self.deadline + _GRACE)
        stuck = [one for one in workers if not (one.may_linger or one.wait_gone(until))]
        self.has_stuck_workers |= bool(stuck)
        return stuck

    def begin_closing(self) -> None:
        """Kill every worker. One that has started CUDA then takes 50 ms or more to exit."""
        with self._lock:
            self.closed = True
        for worker in self._workers:
            worker.kill()

    def close(self) -> list[Worker]:
        self.begin_closing()
        try:
            return self.kill(*self._workers)
        finally:
            self._clock.end()
