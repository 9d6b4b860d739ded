"""One rank's part. Rank 0 leads, or if it never comes, whichever asks first.

Every wait has a share of --timeout, so the report comes in time whatever the other ranks do.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpudoctor.distributed.judging import Roll, judge
from gpudoctor.distributed.pairing import SIZES, SLOW, RankResult, Round, first_pairs, second_pairs
from gpudoctor.distributed.rank_env import RankEnv
from gpudoctor.distributed.store import Store, StoreLost
from gpudoctor.fleet.node_report import host_name, parse_node
from gpudoctor.model.codec import ShapeError, decode, encode
from gpudoctor.model.fleet import FleetReport, Node
from gpudoctor.model.report import exit_code
from gpudoctor.model.request import Request
from gpudoctor.pipeline import run_check
from gpudoctor.workers.pool import WorkerPool

# Shares of the timeout.
_OWN_CHECK, _ROLL_CALL, _TAKE_OVER, _COLLECTIVE, _PAIRING, _TO_RECOVER = (
    0.25,
    0.3,
    0.33,
    0.15,
    0.1,
    0.09,
)
_FAREWELL = 2.0
_UNKNOWN = 3


class Coordinator:
    def __init__(self, request: Request, env: RankEnv, show: Callable[[FleetReport], None]) -> None:
        self._request, self._env, self._show = request, env, show
        self._pool = WorkerPool(request.timeout)
        self._store = Store(self._pool, env, request.python or sys.executable)
        self._roll = Roll(env.ranks, {env.rank: env.host})

    def take_part(self) -> int:
        """Returns the exit code, which is the same on every rank that can still be reached."""
        try:
            return self._take_part()
        except StoreLost as lost:
            self._roll.lost = str(lost)
            return self._conclude(show=self._env.local_rank == 0)
        finally:
            self._pool.close()

    def _by(self, share: float) -> float:
        return self._pool.began + share * self._request.timeout

    def _take_part(self) -> int:
        store, env = self._store, self._env
        node, fit = self._check_own_gpu()
        self._roll.checks[env.rank] = node
        has_nccl = store.connect(self._by(_ROLL_CALL))
        first = env.rank - env.local_rank
        neighbours = (
            [first, first + env.local_ranks] if env.local_ranks else [env.rank, env.rank + 1]
        )
        entry = {"node": encode(node), "fit": fit, "nccl": has_nccl, "neighbours": neighbours}
        store.publish(f"rank/{env.rank}", entry | {"gpus": sorted(self._roll.gpus[env.host])})
        if env.rank != 0 and store.gather(["leader"], self._by(_TAKE_OVER)):
            return self._follow()
        return self._lead() if store.publish("leader", env.rank) == env.rank else self._follow()

    def _check_own_gpu(self) -> tuple[Node, bool]:
        env, timeout = self._env, _OWN_CHECK * self._request.timeout
        own = replace(self._request, nccl=False, python=None, timeout=timeout, needs_room=True)
        own.local_rank, own.local_ranks = env.local_rank, env.local_ranks or 1
        report = run_check(own)
        node = parse_node(report.to_dict(), env.host)
        self._roll.gpus[env.host] |= {gpu.uuid for gpu in report.gpus if gpu.uuid}
        tests = (target.device.test for target in report.evidence.targets)
        skipped = [test.why for test in tests if test.plan in ("skip", "tiny")]
        if skipped and node.verdict != "unhealthy":
            node.verdict, node.reason = (
                "unknown",
                f"rank {env.rank}'s GPU got no load: {skipped[0]}",
            )
        return node, node.verdict in ("healthy", "degraded")

    def _follow(self) -> int:
        for number in range(4):
            plan = self._store.gather([f"plan/{number}"], self._pool.deadline).get(f"plan/{number}")
            if plan is None:
                raise StoreLost("the leading rank stopped answering")
            if "exit" in plan:
                return self._say_goodbye(int(plan["exit"]))
            self._play(number, plan)
        return _UNKNOWN

    def _play(self, number: int, plan: dict[str, Any]) -> None:
        rank, backend = self._env.rank, plan["backend"]
        for group in (group for group in plan["groups"] if rank in group):
            name = f"group/{number}/{group[0]}"
            result = self._store.run(backend, name, group, SIZES[backend], plan["seconds"])
            self._store.await_runner(self._pool.now() + 0.7 * _TO_RECOVER * self._request.timeout)
            self._store.publish(f"result/{number}/{rank}", encode(result))

    def _lead(self) -> int:
        roll, fit = self._roll, self._call_the_roll()
        if fit:
            whole = self._round([fit], _COLLECTIVE)
            seconds, hosts = whole.seconds(fit), {rank: roll.hosts[rank] for rank in fit}
            silent = any(result.outcome == "silent" for result in whole.results.values())
            thorough = self._request.deep and len(set(hosts.values())) > 2
            if len(fit) > 2 and not silent and (seconds is None or seconds > SLOW or thorough):
                self._round(
                    second_pairs(self._round(first_pairs(hosts), _PAIRING), hosts), _PAIRING
                )
        status = self._conclude(show=True)
        with suppress(StoreLost):
            self._store.publish(f"plan/{len(roll.rounds)}", {"exit": status})
            others = (f"heard/{rank}" for rank in roll.arrived - {self._env.rank})
            self._store.gather(others, self._pool.now() + _FAREWELL)
            self._store.publish("goodbye", True)
            time.sleep(0.2 * self._env.serves)  # the store ends with this rank
        return status

    def _say_goodbye(self, status: int) -> int:
        """torchrun ends every rank, and its store, once one has failed. So all leave together."""
        with suppress(StoreLost):
            self._store.publish(f"heard/{self._env.rank}", True)
            self._store.gather(["goodbye"], self._pool.now() + _FAREWELL + 1)
        return status

    def _call_the_roll(self) -> list[int]:
        """Returns the ranks that can join."""
        roll, fit = self._roll, []
        keys = {f"rank/{rank}": rank for rank in range(roll.ranks)}
        for key, entry in self._store.gather(keys, self._by(_ROLL_CALL)).items():
            rank, host = keys[key], host_name(entry["node"]["host"])
            roll.checks[rank], roll.hosts[rank] = parse_node(entry["node"], host), host
            roll.gpus[host] |= set(entry["gpus"])
            start, end = entry["neighbours"]
            for neighbour in range(max(0, start), min(end, roll.ranks)):
                roll.hosts.setdefault(neighbour, host)
            roll.cpu_only |= set() if entry["nccl"] else {rank}
            fit += [rank] if entry["fit"] else []
        if self._request.nccl is False or roll.cpu_only == roll.arrived:
            roll.backend = "gloo"
        return sorted(set(fit) - (roll.cpu_only if roll.backend == "nccl" else set()))

    def _round(self, groups: list[list[int]], share: float) -> Round:
        number, timeout = len(self._roll.rounds), self._request.timeout
        plan = {"groups": groups, "backend": self._roll.backend, "seconds": share * timeout}
        until = min(self._pool.deadline, self._pool.now() + (share + _TO_RECOVER) * timeout)
        self._store.publish(f"plan/{number}", plan)
        self._play(number, plan)
        keys = {rank: f"result/{number}/{rank}" for group in groups for rank in group}
        said, results = self._store.gather(keys.values(), until), {}
        for rank, key in keys.items():
            results[rank] = RankResult("silent")
            with suppress(ShapeError):
                results[rank] = decode(RankResult, said.get(key), key)
        self._roll.rounds.append(Round(groups, results))
        return self._roll.rounds[-1]

    def _conclude(self, show: bool) -> int:
        report = judge(self._roll, self._request)
        if show:
            self._show(report)
        return exit_code(report.verdict, report.findings, self._request)
