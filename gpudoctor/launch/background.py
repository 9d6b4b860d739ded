"""A check in a process of its own, so that it takes no time from the caller's interpreter."""

import os
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudoctor.checker import run_check
from gpudoctor.model.codec import decode, encode
from gpudoctor.model.request import Request
from gpudoctor.workers.pool import WorkerPool

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

_TO_START_AND_END = 5.0  # seconds, beyond the check's own deadline


class Outcome(NamedTuple):
    failure: "Report | None"
    notice: str  # on what was not tested


def outcome_of(report: "Report") -> Outcome:
    from gpudoctor.report.untested import notice

    return Outcome(report, "") if report.exit_code else Outcome(None, notice(report))


class BackgroundCheck:
    def __init__(self, request: Request) -> None:
        self._request, self._pool = request, WorkerPool(request.timeout + _TO_START_AND_END)
        asked = encode(replace(request, caller=os.getpid()))
        self._pending = self._pool.spawn("gate").start(_check, asked)

    def __enter__(self) -> "BackgroundCheck":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def outcome(self) -> Outcome:
        """Wait for the check. A report that passed is not loaded, which would take 0.1 s."""
        self._pending.wait(self._pool.deadline)
        reply = self._pending.readings
        # Check again in this process, so that whatever stopped the check is raised here.
        if self._pending.state != "done" or reply["put_off"]:
            self._pending.worker.kill()
            request = replace(self._request, caller=os.getpid(), caller_waits=True)
            return outcome_of(run_check(request))
        if reply["exit_code"] == 0:
            return Outcome(None, reply["notice"])
        from gpudoctor.model.report import Report

        return Outcome(decode(Report, reply["report"], "report"), "")


def _check(reply: SimpleNamespace, asked: dict[str, Any]) -> None:
    from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE

    report = run_check(decode(Request, asked, "request"))
    exclusive = {gpu.index for gpu in report.evidence.gpus if gpu.compute_mode == COMPUTE_EXCLUSIVE}
    reply.put_off = any(gpu.untested and gpu.index in exclusive for gpu in report.gpus)
    reply.report, reply.notice = report.to_dict(), outcome_of(report).notice
    reply.exit_code = report.exit_code
