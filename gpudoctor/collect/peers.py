"""A verified copy between each ordered pair of GPUs."""

from itertools import permutations
from typing import TYPE_CHECKING

from gpudoctor.collect.session import Session, Unanswered, stall_of
from gpudoctor.collect.startup import start_cuda
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Target
from gpudoctor.model.nccl import PeerCopy
from gpudoctor.model.results import ActiveTest
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import RemoteModule

if TYPE_CHECKING:
    from gpudoctor.probes.cuda import device as cuda_device
    from gpudoctor.probes.cuda import peers as cuda_peers
else:
    cuda_device = RemoteModule("cuda.device")
    cuda_peers = RemoteModule("cuda.peers")
_PEER_PATIENCE = 5.0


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


def _open_all(session: Session, started: PendingCall[Driver], count: int) -> bool:
    driver, scratch = Driver(), ActiveTest()
    session.finish(started, driver)
    if driver.failure is None:
        for pending in [
            started.worker.start(cuda_device.open_context, ordinal=n) for n in range(count)
        ]:
            session.finish(pending, scratch)
    return driver.failure is None and scratch.failure is None


def _copy(session: Session, worker: Worker, copy: PeerCopy, uuids: list[str]) -> bool:
    """Returns whether the worker can go on."""
    pending = worker.start(cuda_peers.run, uuids.index(copy.source), uuids.index(copy.destination))
    pending.wait(session.pool.within(max(_PEER_PATIENCE, session.pool.remaining / 20)))
    stall = stall_of(pending)
    if pending.state == "done":
        pending.read_into(copy)
    elif stall.outcome == "crashed":
        copy.outcome, copy.detail = "failed", str(stall)
    elif stall.outcome == "timed-out" and stall.seconds > _PEER_PATIENCE / 2:
        copy.outcome, copy.detail = "hung", f"{stall.call} did not return"
    return copy.outcome in ("passed", "no-access", "wrong")
