"""The full level's CUDA tests: March C-, host copies and peer-to-peer copies."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations

from gpudoctor.collect.occupancy import has_newcomer
from gpudoctor.collect.quick import allocation_bounds, own_worker
from gpudoctor.collect.session import Session, Unanswered, in_parallel, stall_of
from gpudoctor.collect.startup import start_cuda
from gpudoctor.criteria.speed import shortfalls
from gpudoctor.model.codec import assign
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Target
from gpudoctor.model.nccl import PeerCopy
from gpudoctor.model.readings import got
from gpudoctor.model.results import ActiveTest
from gpudoctor.workers.client import PendingCall, Worker

_PEER_PATIENCE = 5.0


def finish_full(session: Session, pending: PendingCall, target: Target) -> bool:
    """Keep a deep test's readings. Returns whether the device is fit for the next one."""
    test, quick_failure = target.device.test, target.device.test.failure
    try:
        session.finish(pending, test, target.gpu)
    finally:
        test.late_failure, test.failure = test.late_failure or test.failure, quick_failure
    return test.passed and test.late_failure is None


@contextmanager
def opened(session: Session, target: Target) -> Iterator[Worker | None]:
    """A worker with a context on the device; None if that failed, or a job got there first."""
    test = target.device.test
    with own_worker(session, target) as (worker, driver):
        test.late_failure = test.late_failure or driver.failure
        ready = not driver.failure and finish_full(
            session, worker.start("cuda.host_copy.open_context", ordinal=0), target
        )
        if ready and has_newcomer(session, target):
            test.displaced, ready = True, False
        yield worker if ready else None


def test_memory_and_copies(session: Session, targets: list[Target]) -> None:
    bus = threading.Lock()  # GPUs share PCIe switches, so their copies are timed one at a time
    in_parallel(lambda target: _measure(session, target, bus), targets)
    slow = {shortfall.target for shortfall in shortfalls(session.evidence)}
    for target in targets:
        link = got(target.gpu.pcie_loaded)
        lagging = link and (link.generation, link.width) < (link.max_generation, link.max_width)
        if (target in slow or lagging) and target.device.test.passed:
            in_parallel(lambda again: _measure(session, again, bus), [target])


def _measure(session: Session, target: Target, bus: threading.Lock) -> None:
    gpu = target.gpu
    with opened(session, target) as worker:
        if worker is None or not bus.acquire(timeout=session.pool.remaining):
            return
        try:
            # Copies come first: just after a large block is freed, uploads slow to a third.
            copies = worker.start("cuda.host_copy.host_copies", ordinal=0)
            copies.wait(session.pool.within(10, share=0.5))  # a hung GPU gives up its turn
        finally:
            bus.release()
        fit = finish_full(session, copies, target)
        if got(gpu.answered):
            session.ask_nvml("nvml.health.read_loaded_link", gpu, gpu)
        if fit:
            bounds = allocation_bounds(target, beside_siblings=True)
            finish_full(session, worker.start("cuda.host_copy.march", ordinal=0, **bounds), target)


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


def _open_all(session: Session, started: PendingCall, count: int) -> bool:
    driver, scratch = Driver(), ActiveTest()
    session.finish(started, driver)
    if driver.failure is None:
        for pending in [
            started.worker.start("cuda.host_copy.open_context", ordinal=n) for n in range(count)
        ]:
            session.finish(pending, scratch)
    return driver.failure is None and scratch.failure is None


def _copy(session: Session, worker: Worker, copy: PeerCopy, uuids: list[str]) -> bool:
    """Returns whether the worker can go on."""
    ends = {"source": uuids.index(copy.source), "destination": uuids.index(copy.destination)}
    pending = worker.start("cuda.peers.copy", **ends)
    pending.wait(session.pool.within(max(_PEER_PATIENCE, session.pool.remaining / 20)))
    stall = stall_of(pending)
    if pending.state == "done":
        assign(copy, pending.readings)
    elif stall.outcome == "crashed":
        copy.outcome, copy.detail = "failed", str(stall)
    elif stall.outcome == "timed-out" and stall.seconds > _PEER_PATIENCE / 2:
        copy.outcome, copy.detail = "hung", f"{stall.call} did not return"
    return copy.outcome in ("passed", "no-access", "wrong")
