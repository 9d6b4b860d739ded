"""A verified copy between each ordered pair of GPUs."""

import threading
from contextlib import suppress
from itertools import cycle, permutations

from gpudoctor.collect.session import Session, Unanswered, stall_of
from gpudoctor.collect.startup import start_cuda
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, Target
from gpudoctor.model.nccl import PeerCopy
from gpudoctor.model.readings import got
from gpudoctor.model.results import ActiveTest
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import cuda_device, cuda_peers

_PEER_PATIENCE = 5.0
_REPEATS_UNDER_LOAD = 25


def test_peers(session: Session, targets: list[Target]) -> None:
    """Every ordered pair. A pair that hangs or fails costs its worker, and the rest get another."""
    uuids = [target.device.uuid or "" for target in targets if not target.instance]
    waiting = [PeerCopy(*pair) for pair in permutations(uuids, 2)]
    session.evidence.peers = list(waiting)
    while (
        waiting
        and session.pool.remaining > 2 * _PEER_PATIENCE
        and not session.pool.has_stuck_workers
    ):
        started = start_cuda(session.pool, ",".join(uuids))
        try:
            if not _open_all(session, started, len(uuids)):
                return
            while waiting and _copy(session, started.worker, waiting.pop(0), uuids):
                pass
        except Unanswered:
            return
        finally:
            session.pool.kill(started.worker)


class PeerTraffic:
    """Copies between GPUs, pair after pair, beside a stress test. They have their own worker."""

    def __init__(self, session: Session, targets: list[Target]) -> None:
        self._session, self.broken = session, False
        self._uuids = [
            target.device.uuid or ""
            for target in targets
            if got(target.gpu.compute_mode) != COMPUTE_EXCLUSIVE  # which allows one context
        ]
        self._pairs = [
            copy
            for copy in session.evidence.peers
            if copy.outcome == "passed" and {copy.source, copy.destination} <= set(self._uuids)
        ]
        ends = {uuid for copy in self._pairs for uuid in (copy.source, copy.destination)}
        self._uuids = [uuid for uuid in self._uuids if uuid in ends]
        self._worker: Worker | None = None
        self._begun, self._stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_copying, daemon=True)

    def __enter__(self) -> "PeerTraffic":
        """Makes the contexts now, before the memory test takes all the room."""
        if self._pairs:
            started = start_cuda(self._session.pool, ",".join(self._uuids))
            self._worker = started.worker
            with suppress(Unanswered):
                if _open_all(self._session, started, len(self._uuids)):
                    self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def begin(self) -> None:
        self._begun.set()

    def stop(self) -> None:
        self._stopped = True
        self._begun.set()
        if self._thread.is_alive():
            self._thread.join(self._session.pool.remaining)
        if self._worker:
            self._session.pool.kill(self._worker)

    def reaches(self, target: Target) -> bool:
        return bool(self._worker and self._worker.alive) and target.device.uuid in self._uuids

    def _keep_copying(self) -> None:
        self._begun.wait()
        for copy in cycle(self._pairs):
            if self._stopped or not (self._worker and self._worker.alive):
                return
            again = PeerCopy(copy.source, copy.destination)
            _copy(self._session, self._worker, again, self._uuids, _REPEATS_UNDER_LOAD)
            if again.is_broken:
                copy.outcome, copy.detail, self.broken = again.outcome, again.detail, True
            if again.outcome != "passed":
                return


def _open_all(session: Session, started: PendingCall[Driver], count: int) -> bool:
    driver, scratch = Driver(), ActiveTest()
    session.finish(started, driver)
    if driver.failure is None:
        for pending in [
            started.worker.start(cuda_device.open_context, ordinal=n) for n in range(count)
        ]:
            session.finish(pending, scratch)
    return driver.failure is None and scratch.failure is None


def _copy(
    session: Session, worker: Worker, copy: PeerCopy, uuids: list[str], repeats: int = 0
) -> bool:
    """Returns whether the worker can go on."""
    source, destination = uuids.index(copy.source), uuids.index(copy.destination)
    pending = worker.start(cuda_peers.run, source, destination, repeats)
    pending.wait(session.pool.within(max(_PEER_PATIENCE, session.pool.remaining / 20)))
    stall = stall_of(pending)
    if pending.state == "done":
        pending.read_into(copy)
    elif stall.outcome == "crashed":
        copy.outcome, copy.detail = "failed", str(stall)
    elif stall.outcome == "timed-out" and stall.seconds > _PEER_PATIENCE / 2:
        copy.outcome, copy.detail = "hung", f"{stall.call} did not return"
    return copy.outcome in ("passed", "no-access", "wrong")
