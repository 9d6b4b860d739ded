"""This rank's two workers. The store has its own, so it still answers when NCCL is stuck."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gpudoctor.across.pairing import Result
from gpudoctor.across.place import Place
from gpudoctor.isolation.crew import Crew
from gpudoctor.isolation.worker import Pending, Worker
from gpudoctor.model.errors import UsageError
from gpudoctor.parse.nccl_output import first_warnings

_POLL = 0.05
_ANSWER = 5.0  # seconds that the store gets for one request


class StoreLost(Exception):
    """The message says how."""


class Link:
    def __init__(self, crew: Crew, place: Place, python: str) -> None:
        """Starts importing torch, which takes seconds."""
        self._crew, self._place, self._python = crew, place, python
        self._store, self._runner = self._hire("store"), self._hire("rank")
        self._runner_connected = False

    def _hire(self, role: str) -> Pending:
        warnings = {} if "NCCL_DEBUG" in os.environ else {"NCCL_DEBUG": "WARN"}
        return self._crew.hire(role, warnings, self._python).start("collective.prepare")

    def connect(self, until: float) -> bool:
        """Returns whether this rank's torch has NCCL."""
        self._finish(self._store, until)
        if self._store.readings.get("missing"):
            raise UsageError(
                f"--distributed needs torch, and {self._python} has none; see --python"
            )
        self._finish(self._connect(self._store.worker, self._place.serves, until), until)
        self._runner.wait(until)
        return bool(self._store.readings["nccl"])

    def _connect(self, worker: Worker, serves: bool, until: float) -> Pending:
        place, seconds = self._place, max(1, until - self._crew.now())
        where = {
            "address": place.address,
            "port": place.port,
            "prefix": f"gpudoctor/{place.attempt}",
        }
        return worker.start("collective.connect", serves=serves, seconds=seconds, **where)

    def publish(self, key: str, value: object) -> Any:
        """Returns the key's value, which is another rank's if that came first."""
        asked = self._store.worker.start("collective.publish", key=key, value=json.dumps(value))
        return json.loads(self._finish(asked, self._crew.now() + _ANSWER)["value"])

    def gather(self, keys: Iterable[str], until: float) -> dict[str, Any]:
        """Those that have come by then."""
        waiting, found = set(keys), {}
        while True:
            asked = self._store.worker.start("collective.fetch", keys=sorted(waiting))
            for key, text in self._finish(asked, max(until, self._crew.now()) + _ANSWER)[
                "values"
            ].items():
                with suppress(ValueError):
                    found[key] = json.loads(text)
                waiting.discard(key)
            if not waiting or self._crew.now() >= until:
                return found
            time.sleep(_POLL * max(1, self._place.ranks / 128))  # one store serves them all

    def run(self, backend: str, name: str, members: list[int], size: int, seconds: float) -> Result:
        worker, until, place = self._runner.worker, self._crew.now() + seconds, self._place
        pending = self._runner
        if pending.wait(until) and not self._runner_connected:
            pending = self._connect(worker, False, until)
        if pending.wait(until) and pending.state == "done":
            self._runner_connected = True
            where = {"rank": place.rank, "local_rank": place.local_rank, "members": members}
            pending = worker.start("collective.run", backend=backend, name=name, size=size, **where)
            pending.wait(until)
        result = _result(pending)
        if result.outcome == "hung":
            result.seconds = seconds
        if pending.state != "done":
            self._crew.dismiss(worker)
            self._runner, self._runner_connected = self._hire("rank"), False
        return result

    def await_runner(self, until: float) -> None:
        """A worker that is still importing torch must not look slow in the next round."""
        self._runner.wait(until)

    @staticmethod
    def _finish(pending: Pending, until: float) -> dict[str, Any]:
        pending.wait(until)
        if pending.state != "done":
            why = pending.detail.partition("\n")[0][:200] or "time ran out"
            raise StoreLost(f"{why}, while {pending.call}")
        return pending.readings


def _result(pending: Pending) -> Result:
    if "right" in pending.readings:
        right = pending.readings["right"]
        return Result(
            "passed" if right else "wrong", "reducing", seconds=pending.readings["seconds"]
        )
    warnings = [f"NCCL WARN {one}" for one in first_warnings(pending.worker.output())]
    message = "\n".join([*warnings, pending.detail[:1000]]).strip()
    return Result("hung" if pending.state == "running" else "failed", pending.call, message)
