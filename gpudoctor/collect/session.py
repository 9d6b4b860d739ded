"""Asking workers for readings, and writing what comes back into the evidence."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpudoctor.catalog.kernel_events import NODE_PHRASES, NODE_PREFIXES
from gpudoctor.catalog.messages.kernel import LINE_PREFIXES
from gpudoctor.model.evidence import Evidence, Stall
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.host import Host
from gpudoctor.model.readings import Reason, Unavailable, got
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import kernel_holders, kernel_log

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
_STEP = "gpudoctor step"


class Unanswered(Exception):
    """A worker hung or died. The stall is already in the evidence."""

    def __init__(self, stall: Stall) -> None:
        self.stall = stall


class Session:
    def __init__(self, pool: WorkerPool, evidence: Evidence, host: Worker) -> None:
        self.pool, self.evidence, self.host = pool, evidence, host
        self.nvml: Worker | None = None
        self.all_gpus: list[Gpu] = []  # in scope or not
        self._own_nvml: dict[int, Worker] = {}
        self._scan_lock = threading.Lock()
        self._scan: PendingCall[Host] | None = None
        self._scanned = 0.0

    def finish(
        self, pending: PendingCall[T], into: T, gpu: Gpu | None = None, until: float | None = None
    ) -> None:
        """Wait for a request and keep its readings, even if it never ends."""
        pending.wait(until or self.pool.deadline)
        pending.read_into(into)
        if pending.state != "done":
            stall = stall_of(pending, gpu)
            if not self.pool.closed:  # after Ctrl-C, it is we who ended it
                self.evidence.stalls.append(stall)
            raise Unanswered(stall)

    def try_finish(self, pending: PendingCall[T], into: T, until: float | None = None) -> None:
        """`finish`, for a step that the check can go on without."""
        with suppress(Unanswered):
            self.finish(pending, into, until=until)

    def crash_of(self, pending: PendingCall[T], into: T, gpu: Gpu | None = None) -> str | None:
        """`finish`, for the job's own software. Its crash is a result, and no gap in the check."""
        try:
            self.finish(pending, into, gpu)
        except Unanswered as unanswered:
            if unanswered.stall.outcome == "crashed":
                self.forget(unanswered.stall)
                return f"It crashed with {unanswered.stall.detail}."
        return None

    def ask_nvml(
        self,
        probe: Callable[Concatenate[Gpu, int, P], None],
        gpu: Gpu,
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> None:
        """For a probe that takes the GPU's index, and fills in the GPU."""
        self.call_nvml(lambda nvml: nvml.start(probe, gpu.index, *arguments, **keywords), gpu, gpu)

    def call_nvml(
        self,
        start: Callable[[Worker], PendingCall[T]],
        into: T,
        gpu: Gpu,
        until: float | None = None,
        gives_up: Callable[[], bool] = lambda: False,
    ) -> None:
        worker = self._own_nvml.get(gpu.index, self.nvml)
        assert worker is not None
        pending = start(worker)
        pending.wait(until or self.pool.deadline, gives_up)
        try:
            self.finish(pending, into, gpu, self.pool.now())
        except Unanswered as unanswered:
            stall = unanswered.stall
            if stall.outcome == "crashed" and worker is self.nvml:
                # Any GPU's call may have brought the shared worker down. Find out whose.
                self.forget(stall)
                self._own_nvml[gpu.index] = self.pool.spawn("nvml")
                self.call_nvml(start, into, gpu, until, gives_up)
                return
            if not self.pool.closed:
                reason: Reason = "timed-out" if stall.outcome == "timed-out" else "failed"
                gpu.answered = Unavailable(reason, str(stall))
            raise

    def forget(self, stall: Stall) -> None:
        for position, other in enumerate(self.evidence.stalls):
            if other is stall:
                del self.evidence.stalls[position]

    def start_log(self) -> PendingCall[Host]:
        wanted = (LINE_PREFIXES, NODE_PREFIXES, NODE_PHRASES)
        return self.host.start(kernel_log.read, self.pool.began, *wanted)

    def finish_optional(self, pending: PendingCall[Host], field: str, until: float) -> None:
        """For a host reading that the verdict can do without."""
        host = self.evidence.host
        if pending.wait(until) and pending.state == "done":
            pending.read_into(host)
        elif isinstance(getattr(host, field), Unavailable):
            setattr(host, field, Unavailable("timed-out", str(stall_of(pending))))

    def begin_holder_scan(self) -> None:
        self._scan = self.host.start(kernel_holders.scan, thorough=False)

    def read_holders(self, thorough: bool = False) -> None:
        """Wait for the first scan. If `thorough`, make sure of a fresh and complete one."""
        asked = time.monotonic()
        with self._scan_lock:
            if thorough and self._scanned < asked - 0.1:
                self._scanned = time.monotonic()
                self._scan = self.host.start(kernel_holders.scan, thorough=True)
            if self._scan:
                # A thorough scan is asked for where the answer depends on it, so it gets the time.
                until = self.pool.within(share=0.8 if thorough else 0.3)
                self.finish_optional(self._scan, "holders", until)
                if self._scan.state != "done" and (earlier := got(self.evidence.host.holders)):
                    earlier.complete = False
                self._scan = None


def stall_of(pending: PendingCall[Any], gpu: Gpu | None = None) -> Stall:
    state = pending.state
    return Stall(
        call=pending.call,
        outcome="timed-out" if state == "running" or state == "done" else state,
        seconds=round(pending.seconds, 2),
        detail=pending.detail,
        gpu=gpu.index if gpu else None,
        pid=pending.worker.pid,
        in_driver=pending.in_driver,
    )


def in_parallel(step: Callable[[T], R], items: Iterable[T]) -> list[R | None]:
    """Run `step` on each item. One that goes unanswered gives None, and the others carry on."""
    errors: list[Exception] = []
    items = list(items)
    results: list[R | None] = [None] * len(items)

    def run(position: int, item: T) -> None:
        try:
            results[position] = step(item)
        except Unanswered:
            pass
        except Exception as error:
            errors.append(error)

    threads = [
        threading.Thread(target=run, args=pair, name=_STEP, daemon=True)
        for pair in enumerate(items)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results


def let_steps_end() -> None:
    """After an interrupt, with the workers gone: let no thread still write to the evidence."""
    until = time.monotonic() + 0.5
    for thread in threading.enumerate():
        if thread.name == _STEP:
            thread.join(max(0.0, until - time.monotonic()))
