"""A check in a process of its own, so that it takes no time from the caller's interpreter."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from gpudoctor.model.codec import decode, encode
from gpudoctor.model.request import Request
from gpudoctor.pipeline import run_check
from gpudoctor.system.driver_use import has_opened_driver
from gpudoctor.workers.pool import WorkerPool

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

_TO_START_AND_END = 5.0  # seconds, beyond the check's own deadline


class BackgroundCheck:
    def __init__(self, request: Request, version: str) -> None:
        self._request, self._pool = request, WorkerPool(request.timeout + _TO_START_AND_END)
        asked = encode(replace(request, caller=os.getpid()))
        self._pending = self._pool.spawn("gate").start(_check, asked, version)

    def __enter__(self) -> "BackgroundCheck":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def failure(self) -> "Report | None":
        """Wait for the check. A report that passed is not loaded, which would take 0.1 s."""
        self._pending.wait(self._pool.deadline)
        reply = self._pending.readings
        if self._pending.state != "done":  # here, whatever stopped it can be raised
            self._pending.worker.kill()
            return run_check(replace(self._request, caller=os.getpid()))
        if reply["put_off"] and not has_opened_driver(os.getpid()):
            return run_check(self._request)
        if reply["exit_code"] == 0:
            return None
        from gpudoctor.model.report import Report

        report: Report = decode(Report, reply["report"], "report")
        return report


def _check(reply: SimpleNamespace, asked: dict[str, Any], version: str) -> None:
    """Runs in the worker, where the package is a bare module."""
    vars(sys.modules["gpudoctor"])["__version__"] = version
    from gpudoctor.criteria.load import ROOM_FOR_ONE

    report = run_check(decode(Request, asked, "request"))
    reply.put_off = any(one.device.test.why == ROOM_FOR_ONE for one in report.evidence.targets)
    reply.report = report.to_dict()
    reply.exit_code = report.exit_code
