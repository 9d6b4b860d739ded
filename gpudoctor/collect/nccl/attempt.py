"""One NCCL attempt: a killable process for each rank, taken through each step together."""

from collections.abc import Callable

from gpudoctor.catalog.nccl_warnings import first_warnings
from gpudoctor.collect.session import Session
from gpudoctor.model.nccl import Attempt, Nccl, NcclRank
from gpudoctor.model.replies import NcclStep
from gpudoctor.system.cuda_env import FAST_CONTEXT
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import nccl_host, nccl_rank

_ENVIRONMENT = {
    **FAST_CONTEXT,
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_FAMILY": None,
    "NCCL_COMM_ID": None,  # it would send the ranks to a real job's first rank
    "NCCL_COMM_BLOCKING": None,
    "NCCL_RAS_ENABLE": "0",  # its port is a real job's to have
    "NCCL_DEBUG": "WARN",
    "NCCL_DEBUG_FILE": "/dev/stderr",
}
_POLL = 0.05
_ECHO = 0.3  # after one rank fails, how long the others get to say what they saw
_STOPPED_POLLS = 20


def placement(layout: list[str], number: int) -> tuple[str, int]:
    """What a rank sees, and its ordinal there. Peers must be visible for NCCL to use P2P."""
    if layout[number].startswith("MIG-"):
        return layout[number], 0  # CUDA shows a process one instance
    whole = [uuid for uuid in dict.fromkeys(layout) if not uuid.startswith("MIG-")]
    return ",".join(whole), whole.index(layout[number])


class AttemptRunner:
    def __init__(
        self,
        session: Session,
        nccl: Nccl,
        numbers: list[int],
        settings: dict[str, str],
        as_run_would: Callable[[], dict[str, str]] | None = None,
    ) -> None:
        """`as_run_would` gives a rank's variables under `run --ranks`, where it sees one device."""
        self._session, self._library, self._now = session, nccl.library or "", session.pool.now
        self.attempt = Attempt(
            [NcclRank(number, nccl.layout[number]) for number in numbers], settings
        )
        layout = [rank.uuid for rank in self.attempt.ranks]
        self._places = [
            (uuid, 0) if as_run_would else placement(layout, position)
            for position, uuid in enumerate(layout)
        ]
        self._workers = []
        for visible, _ in self._places:
            own = as_run_would() if as_run_would else settings
            changes = {**own, **_ENVIRONMENT, "CUDA_VISIBLE_DEVICES": visible}
            self._workers.append(session.pool.spawn("nccl", changes))

    def run(self, join_by: float, patience: float, measure: bool = False) -> Attempt:
        """`patience` is the least time that a collective gets; a slow start earns it more."""
        attempt, began = self.attempt, self._now()
        attempt.passed = self._join(join_by)
        if attempt.passed:
            attempt.start_seconds = round(self._now() - began, 2)
            patience = max(patience, 2 * attempt.start_seconds)
        steps = [("barrier", nccl_rank.barrier, 1), ("all-reduce", nccl_rank.all_reduce, 1)]
        if measure:
            steps.append(("bandwidth", nccl_rank.bandwidth, 5))
        for name, probe, length in steps:
            if attempt.passed:
                calls = [worker.start(probe) for worker in self._workers]
                until = self._session.pool.within(length * patience, share=0.7)
                attempt.passed = self._step(name, calls, until)
                rates = [call.read_into(NcclStep()).bus_bandwidth for call in calls]
                attempt.bus_bandwidth = min(rates) or None
        attempt.seconds = round(self._now() - began, 2)
        self._end()
        return attempt

    def _join(self, until: float) -> bool:
        starts = [
            worker.start(
                nccl_rank.start, library=self._library, ordinal=ordinal, makes_id=not number
            )
            for number, (worker, (_, ordinal)) in enumerate(
                zip(self._workers, self._places, strict=True)
            )
        ]
        if not self._step("start", starts, until):
            return False
        unique_id = starts[0].read_into(NcclStep()).unique_id
        joins = [
            worker.start(nccl_rank.join, unique_id, number, len(starts))
            for number, worker in enumerate(self._workers)
        ]
        return self._step("join", joins, until)

    def _step(self, name: str, calls: list[PendingCall[NcclStep]], until: float) -> bool:
        stopped_for = [0] * len(calls)
        while (running := [c for c in calls if c.state == "running"]) and self._now() < until:
            running[0].wait(min(until, self._now() + _POLL))
            if running[0].state == "running":
                stopped_for = [
                    polls + 1 if call.worker.is_stopped else 0
                    for call, polls in zip(calls, stopped_for, strict=True)
                ]
            if max(stopped_for) >= _STOPPED_POLLS or any(map(_went_wrong, calls)):
                until = min(until, self._now() + _ECHO)
        for rank, call, polls in zip(self.attempt.ranks, calls, stopped_for, strict=True):
            _record(rank, name, call, stopped=polls > 0)
        return len(self.attempt.having("ready")) == len(calls)

    def _end(self) -> None:
        pool = self._session.pool
        if not self.attempt.passed:
            pids = [worker.pid for worker in self._workers]
            self._session.host.start(nccl_host.remove_segments, pids=pids).wait(pool.within(0.3))
        # Killed, not closed: ncclCommDestroy takes half a second, and can hang.
        pool.kill(*self._workers)


def _has_died(call: PendingCall[NcclStep]) -> bool:
    return call.state not in ("running", "done") or not call.worker.alive


def _went_wrong(call: PendingCall[NcclStep]) -> bool:
    reply = call.read_into(NcclStep())
    return _has_died(call) or reply.failure is not None or reply.wrong_element is not None


def _record(rank: NcclRank, step: str, call: PendingCall[NcclStep], stopped: bool) -> None:
    rank.step, rank.call, reply = step, call.call, call.read_into(NcclStep())
    if _has_died(call):
        rank.outcome, rank.message = "died", call.detail or call.worker.last_words
    elif reply.failure:
        rank.outcome, rank.code, rank.message = "failed", reply.failure.code, reply.failure.name
    elif reply.wrong_element is not None:
        rank.outcome, rank.message = "wrong", f"element {reply.wrong_element:,} of the sum is wrong"
    elif call.state == "done":
        rank.outcome = "ready"
    else:
        rank.outcome = "stopped" if stopped else "waiting"
    if rank.outcome in ("failed", "waiting"):
        warnings = first_warnings(call.worker.output())
        rank.message = ": ".join(filter(None, (rank.message, "; ".join(warnings))))
