"""This rank's two workers. The store has its own, so it still answers when NCCL is stuck."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

from gpudoctor.catalog.nccl_warnings import first_warnings
from gpudoctor.distributed.rank_env import RankEnv
from gpudoctor.model.codec import decode, encode
from gpudoctor.model.distributed import RankResult
from gpudoctor.model.errors import UsageError
from gpudoctor.model.replies import AllReduce, Interpreter, StoreValues
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import torch_collective

T = TypeVar("T")
_POLL = 0.05
_ANSWER = 5.0  # seconds that the store gets for one request


class StoreLost(Exception):
    """The job's store cannot be reached."""


class Store:
    def __init__(self, pool: WorkerPool, env: RankEnv, python: str) -> None:
        """Starts importing torch, which takes seconds."""
        self._pool, self._env, self._python = pool, env, python
        self._connection, self._runner = self._spawn("store"), self._spawn("rank")
        self._runner_connected = False

    def _spawn(self, role: str) -> PendingCall[Interpreter]:
        warnings = {} if "NCCL_DEBUG" in os.environ else {"NCCL_DEBUG": "WARN"}
        return self._pool.spawn(role, warnings, self._python).start(torch_collective.prepare)

    def connect(self, until: float) -> bool:
        """Returns whether this rank's torch has NCCL."""
        interpreter = _finish(self._connection, Interpreter(), until)
        if not interpreter.has_torch:
            raise UsageError(
                f"--distributed needs torch, and {self._python} has none; see --python"
            )
        _finish(
            self._connect(self._connection.worker, self._env.serves, until), StoreValues(), until
        )
        self._runner.wait(until)
        return interpreter.has_nccl

    def _connect(self, worker: Worker, serves: bool, until: float) -> PendingCall[StoreValues]:
        env, seconds = self._env, max(1, until - self._pool.now())
        prefix = f"gpudoctor/{env.attempt}"
        return worker.start(
            torch_collective.connect, env.address, env.port, serves, prefix, seconds
        )

    def publish(self, key: str, value: object) -> object:
        """Returns the key's value, which is another rank's if that came first."""
        asked = self._connection.worker.start(
            torch_collective.publish, key, json.dumps(encode(value))
        )
        return json.loads(_finish(asked, StoreValues(), self._pool.now() + _ANSWER).values[key])

    def gather(self, kind: type[T], keys: Iterable[str], until: float) -> dict[str, T]:
        """The values that have come by then, and are of that kind."""
        waiting, found = set(keys), {}
        while True:
            asked = self._connection.worker.start(torch_collective.fetch, sorted(waiting))
            reply = _finish(asked, StoreValues(), max(until, self._pool.now()) + _ANSWER)
            for key, text in reply.values.items():
                with suppress(ValueError):
                    found[key] = decode(kind, json.loads(text), key)
                waiting.discard(key)
            if not waiting or self._pool.now() >= until:
                return found
            time.sleep(_POLL * max(1, self._env.ranks / 128))  # one store serves them all

    def run(
        self, backend: str, name: str, members: list[int], sizes: tuple[int, int], seconds: float
    ) -> RankResult:
        worker, until, env = self._runner.worker, self._pool.now() + seconds, self._env
        pending: PendingCall[Any] = self._runner
        reduced = AllReduce()
        if pending.wait(until) and not self._runner_connected:
            pending = self._connect(worker, False, until)
        if pending.wait(until) and pending.state == "done":
            self._runner_connected = True
            pending = running = worker.start(
                torch_collective.run, backend, name, members, env.rank, env.local_rank, *sizes
            )
            running.wait(until)
            running.read_into(reduced)
        result = _result(env.rank, pending, reduced)
        if result.outcome == "hung":
            result.seconds = seconds
        if pending.state != "done":
            self._pool.kill(worker)
            self._runner, self._runner_connected = self._spawn("rank"), False
        return result

    def await_runner(self, until: float) -> None:
        """A worker that is still importing torch must not look slow in the next round."""
        self._runner.wait(until)


def _finish(pending: PendingCall[T], into: T, until: float) -> T:
    pending.wait(until)
    if pending.state != "done":
        why = pending.detail.partition("\n")[0][:200] or "time ran out"
        raise StoreLost(f"{why}, while {pending.call}")
    return pending.read_into(into)


def _result(rank: int, pending: PendingCall[Any], reduced: AllReduce) -> RankResult:
    if reduced.right is not None:
        return RankResult(
            rank,
            "passed" if reduced.right else "wrong",
            "reducing",
            seconds=reduced.seconds,
            large_bytes=reduced.large_bytes,
            large_seconds=reduced.large_seconds,
        )
    warnings = [f"NCCL WARN {one}" for one in first_warnings(pending.worker.output())]
    message = "\n".join([*warnings, pending.detail[:1000]]).strip()
    return RankResult(
        rank, "hung" if pending.state == "running" else "failed", pending.call, message
    )
