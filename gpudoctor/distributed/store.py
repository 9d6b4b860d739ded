"""This rank's two workers. The store has its own, so it still answers when NCCL is stuck."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gpudoctor.catalog.nccl_warnings import first_warnings
from gpudoctor.distributed.pairing import RankResult
from gpudoctor.distributed.rank_env import RankEnv
from gpudoctor.model.errors import UsageError
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool

_POLL = 0.05
_ANSWER = 5.0  # seconds that the store gets for one request


class StoreLost(Exception):
    """The message says how."""


class Store:
    def __init__(self, pool: WorkerPool, env: RankEnv, python: str) -> None:
        """Starts importing torch, which takes seconds."""
        self._pool, self._env, self._python = pool, env, python
        self._connection, self._runner = self._spawn("store"), self._spawn("rank")
        self._runner_connected = False

    def _spawn(self, role: str) -> PendingCall:
        warnings = {} if "NCCL_DEBUG" in os.environ else {"NCCL_DEBUG": "WARN"}
        return self._pool.spawn(role, warnings, self._python).start("torch.collective.prepare")

    def connect(self, until: float) -> bool:
        """Returns whether this rank's torch has NCCL."""
        self._finish(self._connection, until)
        if self._connection.readings.get("missing"):
            raise UsageError(
                f"--distributed needs torch, and {self._python} has none; see --python"
            )
        self._finish(self._connect(self._connection.worker, self._env.serves, until), until)
        self._runner.wait(until)
        return bool(self._connection.readings["nccl"])

    def _connect(self, worker: Worker, serves: bool, until: float) -> PendingCall:
        env, seconds = self._env, max(1, until - self._pool.now())
        where = {
            "address": env.address,
            "port": env.port,
            "prefix": f"gpudoctor/{env.attempt}",
        }
        return worker.start("torch.collective.connect", serves=serves, seconds=seconds, **where)

    def publish(self, key: str, value: object) -> Any:
        """Returns the key's value, which is another rank's if that came first."""
        asked = self._connection.worker.start(
            "torch.collective.publish", key=key, value=json.dumps(value)
        )
        return json.loads(self._finish(asked, self._pool.now() + _ANSWER)["value"])

    def gather(self, keys: Iterable[str], until: float) -> dict[str, Any]:
        """Those that have come by then."""
        waiting, found = set(keys), {}
        while True:
            asked = self._connection.worker.start("torch.collective.fetch", keys=sorted(waiting))
            for key, text in self._finish(asked, max(until, self._pool.now()) + _ANSWER)[
                "values"
            ].items():
                with suppress(ValueError):
                    found[key] = json.loads(text)
                waiting.discard(key)
            if not waiting or self._pool.now() >= until:
                return found
            time.sleep(_POLL * max(1, self._env.ranks / 128))  # one store serves them all

    def run(
        self, backend: str, name: str, members: list[int], size: int, seconds: float
    ) -> RankResult:
        worker, until, env = self._runner.worker, self._pool.now() + seconds, self._env
        pending = self._runner
        if pending.wait(until) and not self._runner_connected:
            pending = self._connect(worker, False, until)
        if pending.wait(until) and pending.state == "done":
            self._runner_connected = True
            where = {"rank": env.rank, "local_rank": env.local_rank, "members": members}
            pending = worker.start(
                "torch.collective.run", backend=backend, name=name, size=size, **where
            )
            pending.wait(until)
        result = _result(pending)
        if result.outcome == "hung":
            result.seconds = seconds
        if pending.state != "done":
            self._pool.kill(worker)
            self._runner, self._runner_connected = self._spawn("rank"), False
        return result

    def await_runner(self, until: float) -> None:
        """A worker that is still importing torch must not look slow in the next round."""
        self._runner.wait(until)

    @staticmethod
    def _finish(pending: PendingCall, until: float) -> dict[str, Any]:
        pending.wait(until)
        if pending.state != "done":
            why = pending.detail.partition("\n")[0][:200] or "time ran out"
            raise StoreLost(f"{why}, while {pending.call}")
        return pending.readings


def _result(pending: PendingCall) -> RankResult:
    if "right" in pending.readings:
        right = pending.readings["right"]
        return RankResult(
            "passed" if right else "wrong", "reducing", seconds=pending.readings["seconds"]
        )
    warnings = [f"NCCL WARN {one}" for one in first_warnings(pending.worker.output())]
    message = "\n".join([*warnings, pending.detail[:1000]]).strip()
    return RankResult("hung" if pending.state == "running" else "failed", pending.call, message)
