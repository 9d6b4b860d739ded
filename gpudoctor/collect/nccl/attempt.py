"""One NCCL attempt: a killable process for each rank, taken through each step together."""

from gpudoctor.catalog.nccl_warnings import first_warnings
from gpudoctor.collect.session import Session
from gpudoctor.collect.startup import FAST_CONTEXT
from gpudoctor.model.codec import assign
from gpudoctor.model.nccl import Attempt, Nccl, NcclRank
from gpudoctor.workers.client import PendingCall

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
        self, session: Session, nccl: Nccl, numbers: list[int], settings: dict[str, str]
    ) -> None:
        self._session, self._library, self._now = session, nccl.library, session.pool.now
        self.attempt = Attempt(
            [NcclRank(number, nccl.layout[number]) for number in numbers], settings
        )
        layout = [rank.uuid for rank in self.attempt.ranks]
        self._places = [placement(layout, position) for position in range(len(layout))]
        self._workers = [
            session.pool.spawn(
                "nccl", {**_ENVIRONMENT, **settings, "CUDA_VISIBLE_DEVICES": visible}
            )
            for visible, _ in self._places
        ]

    def run(self, join_by: float, patience: float, measure: bool = False) -> Attempt:
        """`patience` is the least time that a collective gets; a slow start earns it more."""
        attempt, began = self.attempt, self._now()
        attempt.passed = self._join(join_by)
        if attempt.passed:
            attempt.start_seconds = round(self._now() - began, 2)
            patience = max(patience, 2 * attempt.start_seconds)
        steps = {"barrier": 1, "all_reduce": 1, **({"bandwidth": 5} if measure else {})}
        for step, length in steps.items():
            if attempt.passed:
                calls = [worker.start(f"nccl.rank.{step}") for worker in self._workers]
                until = self._session.pool.within(length * patience, share=0.7)
                attempt.passed = self._step(step.replace("_", "-"), calls, until)
                rates = [call.readings.get("bus_bandwidth", 0) for call in calls]
                attempt.bus_bandwidth = min(rates) or None
        attempt.seconds = round(self._now() - began, 2)
        self._end()
        return attempt

    def _join(self, until: float) -> bool:
        starts = [
            worker.start(
                "nccl.rank.start", library=self._library, ordinal=ordinal, makes_id=not number
            )
            for number, (worker, (_, ordinal)) in enumerate(
                zip(self._workers, self._places, strict=True)
            )
        ]
        if not self._step("start", starts, until):
            return False
        shared = {"unique_id": starts[0].readings["unique_id"], "count": len(starts)}
        joins = [w.start("nccl.rank.join", number=n, **shared) for n, w in enumerate(self._workers)]
        return self._step("join", joins, until)

    def _step(self, name: str, calls: list[PendingCall], until: float) -> bool:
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
            self._session.host.start("nccl.host.remove_segments", pids=pids).wait(pool.within(0.3))
        # Killed, not closed: ncclCommDestroy takes half a second, and can hang.
        pool.kill(*self._workers)


def _went_wrong(call: PendingCall) -> bool:
    return (
        call.state not in ("running", "done") or "outcome" in call.readings or not call.worker.alive
    )


def _record(rank: NcclRank, step: str, call: PendingCall, stopped: bool) -> None:
    rank.step, rank.call = step, call.call
    if call.state not in ("running", "done") or not call.worker.alive:
        rank.outcome, rank.message = "died", call.detail or call.worker.last_words
    elif "outcome" in call.readings:
        assign(
            rank, {k: v for k, v in call.readings.items() if k in ("outcome", "code", "message")}
        )
    elif call.state == "done":
        rank.outcome = "ready"
    else:
        rank.outcome = "stopped" if stopped else "waiting"
    if rank.outcome in ("failed", "waiting"):
        warnings = first_warnings(call.worker.output())
        rank.message = ": ".join(filter(None, (rank.message, "; ".join(warnings))))
