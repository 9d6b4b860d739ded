"""One rank's part. Rank 0 leads, or if it never comes, whichever asks first.

Every wait has a share of --timeout, so the report comes in time whatever the other ranks do.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.nccl.pairing import SLOW, first_pairs, second_pairs
from gpudoctor.distributed.rank_env import RankEnv
from gpudoctor.distributed.store import Store, StoreLost
from gpudoctor.fleet.job import report_on_job
from gpudoctor.fleet.node_report import host_name, parse_node
from gpudoctor.model.distributed import (
    LARGE_BYTES,
    REDUCED_BYTES,
    Backend,
    DistributedEvidence,
    JobRank,
    RankResult,
    Round,
)
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.fleet import FleetReport, JobRecord, Node, RankCheck
from gpudoctor.model.request import Request
from gpudoctor.system.clock import now_text
from gpudoctor.version import __version__
from gpudoctor.workers.pool import WorkerPool

# Shares of the timeout.
_OWN_CHECK, _ROLL_CALL, _TAKE_OVER = 0.25, 0.3, 0.33
_COLLECTIVE, _PAIRING, _TO_RECOVER = 0.15, 0.1, 0.09
_FAREWELL = 2.0
_UNKNOWN = 3


@dataclass
class Arrival:
    """What each rank tells the leader."""

    rank: JobRank
    check: Node
    first_neighbour: int  # the ranks on its host, so that one that never comes can be placed
    neighbours: int


@dataclass
class Order:
    """What the leader tells each rank: to run in these groups, or to exit."""

    groups: list[list[int]] = field(default_factory=list)
    backend: Backend = "nccl"
    seconds: float = 0.0
    exit_code: int | None = None
    large: int = 0  # bytes


class Coordinator:
    def __init__(self, request: Request, env: RankEnv, show: Callable[[FleetReport], None]) -> None:
        self._request, self._env, self._show = request, env, show
        self._pool = WorkerPool(request.timeout)
        self._store = Store(self._pool, env, request.python or sys.executable)
        self._job = DistributedEvidence([JobRank(number) for number in range(env.ranks)])
        self._checks: dict[int, Node] = {}
        self._evidence = Evidence(request, now_text(), env.host, __version__, job=self._job)

    def take_part(self) -> int:
        """Returns the exit code, which is the same on every rank that can still be reached."""
        try:
            return self._take_part()
        except StoreLost as lost:
            self._job.lost = str(lost)
            return self._conclude(show=self._env.local_rank == 0)
        finally:
            self._pool.close()

    def _by(self, share: float) -> float:
        return self._pool.began + share * self._request.timeout

    def _take_part(self) -> int:
        store, env = self._store, self._env
        own, node = self._check_own_gpu()
        self._job.ranks[env.rank], self._checks[env.rank] = own, node
        own.has_nccl = store.connect(self._by(_ROLL_CALL))
        first = env.rank - env.local_rank if env.local_ranks else env.rank
        store.publish(f"rank/{env.rank}", Arrival(own, node, first, env.local_ranks or 1))
        if env.rank != 0 and store.gather(int, ["leader"], self._by(_TAKE_OVER)):
            return self._follow()
        return self._lead() if store.publish("leader", env.rank) == env.rank else self._follow()

    def _check_own_gpu(self) -> tuple[JobRank, Node]:
        env, timeout = self._env, _OWN_CHECK * self._request.timeout
        own = replace(self._request, nccl=False, python=None, timeout=timeout, needs_room=True)
        own.local_rank, own.local_ranks = env.local_rank, env.local_ranks or 1
        report = run_check(own)
        node = parse_node(report.to_dict(), env.host)
        tests = (target.device.test for target in report.evidence.targets)
        skipped = [test.why for test in tests if test.plan in ("skip", "tiny")]
        if skipped and node.verdict != "unhealthy":
            node.verdict = "unknown"
            node.reason = f"rank {env.rank}'s GPU got no load: {skipped[0]}"
        fit, gpus = (
            node.verdict in ("healthy", "degraded"),
            [gpu.uuid for gpu in report.gpus if gpu.uuid],
        )
        return JobRank(env.rank, env.host, arrived=True, fit=fit, gpus=gpus), node

    def _follow(self) -> int:
        for number in range(4):
            key = f"order/{number}"
            order = self._store.gather(Order, [key], self._pool.deadline).get(key)
            if order is None:
                raise StoreLost("the leading rank stopped answering")
            if order.exit_code is not None:
                return self._say_goodbye(order.exit_code)
            self._obey(number, order)
        return _UNKNOWN

    def _obey(self, number: int, order: Order) -> None:
        rank = self._env.rank
        for group in (group for group in order.groups if rank in group):
            name, sizes = f"group/{number}/{group[0]}", (REDUCED_BYTES[order.backend], order.large)
            result = self._store.run(order.backend, name, group, sizes, order.seconds)
            self._store.await_runner(self._pool.now() + 0.7 * _TO_RECOVER * self._request.timeout)
            self._store.publish(f"result/{number}/{rank}", result)

    def _lead(self) -> int:
        if fit := self._call_the_roll():
            self._run_rounds(fit)
        status = self._conclude(show=True)
        with suppress(StoreLost):
            self._store.publish(f"order/{len(self._job.rounds)}", Order(exit_code=status))
            others = (f"heard/{rank}" for rank in self._checks if rank != self._env.rank)
            self._store.gather(bool, others, self._pool.now() + _FAREWELL)
            self._store.publish("goodbye", True)
            if self._env.serves:
                time.sleep(0.2)  # the store ends with this rank
        return status

    def _run_rounds(self, fit: list[int]) -> None:
        whole, everyones = self._round([fit], _COLLECTIVE), self._job.hosts
        seconds, hosts = whole.seconds(fit), {rank: everyones[rank] for rank in fit}
        silent = any(result.outcome == "silent" for result in whole.results)
        thorough = self._request.deep and len(set(hosts.values())) > 2
        if len(fit) > 2 and not silent and (seconds is None or seconds > SLOW or thorough):
            first = self._round(first_pairs(hosts), _PAIRING)
            self._round(second_pairs(first, hosts), _PAIRING)

    def _say_goodbye(self, status: int) -> int:
        """torchrun ends every rank, and its store, once one has failed. So all leave together."""
        with suppress(StoreLost):
            self._store.publish(f"heard/{self._env.rank}", True)
            self._store.gather(bool, ["goodbye"], self._pool.now() + _FAREWELL + 1)
        return status

    def _call_the_roll(self) -> list[int]:
        """Returns the ranks that can join."""
        job = self._job
        numbers = {f"rank/{rank.number}": rank.number for rank in job.ranks}
        for key, arrival in self._store.gather(Arrival, numbers, self._by(_ROLL_CALL)).items():
            number, host = numbers[key], host_name(arrival.check.host)
            job.ranks[number] = replace(arrival.rank, number=number, host=host)
            self._checks[number] = arrival.check
            for neighbour in job.ranks[max(0, arrival.first_neighbour) :][: arrival.neighbours]:
                neighbour.host = neighbour.host or host
        if self._request.nccl is False or not any(one.has_nccl for one in job.ranks if one.arrived):
            job.backend = "gloo"
        return [
            one.number for one in job.ranks if one.fit and (one.has_nccl or job.backend == "gloo")
        ]

    def _round(self, groups: list[list[int]], share: float) -> Round:
        number, timeout = len(self._job.rounds), self._request.timeout
        order = Order(groups, self._job.backend, share * timeout)
        if number == 0 and self._request.deep:
            order.large = LARGE_BYTES[order.backend]
        until = min(self._pool.deadline, self._pool.now() + (share + _TO_RECOVER) * timeout)
        self._store.publish(f"order/{number}", order)
        self._obey(number, order)
        keys = {rank: f"result/{number}/{rank}" for group in groups for rank in group}
        said = self._store.gather(RankResult, keys.values(), until)
        results = [said.get(key) or RankResult(rank, "silent") for rank, key in keys.items()]
        self._job.rounds.append(Round(groups, results))
        return self._job.rounds[-1]

    def _conclude(self, show: bool) -> int:
        checks = [RankCheck(rank, node) for rank, node in self._checks.items()]
        report = report_on_job(JobRecord(self._evidence, checks))
        if show:
            self._show(report)
        return report.exit_code(self._request)
