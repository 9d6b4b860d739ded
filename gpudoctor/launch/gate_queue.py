"""A gate on given GPUs waits its turn for them, and then keeps what it asked for."""

import time
from collections.abc import Callable
from dataclasses import replace

from gpudoctor.checker import run_check
from gpudoctor.launch.candidates import WAITING_HELPS
from gpudoctor.launch.reservations import reserve
from gpudoctor.launch.turns import kept_for_others, waiting_text
from gpudoctor.model.report import Report
from gpudoctor.model.request import Request
from gpudoctor.system import leases
from gpudoctor.system.rank_env import local_rank
from gpudoctor.system.waiters import Place, place_among

_CHECK_EVERY, _POLL = 2.0, 0.1
_MOST_LOST_RACES = 3


class GateQueue:
    def __init__(self, request: Request, first: Report, came: float, seconds: float) -> None:
        self._request, self._first, self._until = request, first, came + seconds
        # The ranks of two jobs could each get some of the GPUs, and wait for ever for the rest.
        self._is_a_rank = local_rank() is not None
        targets = [] if self._is_a_rank else first.evidence.targets
        self._uuids = [target.device.uuid for target in targets if target.device.uuid]
        self._place = Place(came, len(self._uuids), request.min_free or 0)

    def wait(self, waiting: Callable[[str, float], None]) -> Report:
        report, lost_races = self._first, 0
        with self._place:
            while True:
                if report.exit_code and not self._may_wait_for(report):
                    return report
                if report.exit_code or self._is_behind():
                    self._place.want(self._uuids)
                    self._wait_for_a_turn(report, waiting)
                elif self._reserve(report) or lost_races == _MOST_LOST_RACES:
                    return report
                else:  # the next check shows who has won
                    lost_races += 1
                report = run_check(self._request)

    def _reserve(self, report: Report) -> bool:
        request = self._request
        asks = (request.min_free or request.require_idle) and "gpu-occupied" not in request.ignore
        return self._is_a_rank or not asks or reserve(report)

    def _may_wait_for(self, report: Report) -> bool:
        errors = [finding.id for finding in report.causes if finding.is_error]
        would_help = bool(errors) and all(error in WAITING_HELPS for error in errors)
        return would_help and time.monotonic() < self._until

    def _is_behind(self) -> bool:
        """Once its time is up it is a gate like any other, which the queue does not stop."""
        own = {lease.uuid for lease in leases.listed(with_choices=True) if lease.ours}
        kept = kept_for_others(self._place.ahead(), [], own)
        return time.monotonic() < self._until and not kept.keys().isdisjoint(self._uuids)

    def _wait_for_a_turn(self, look: Report, waiting: Callable[[str, float], None]) -> None:
        """It only looks, so that the idle GPUs get no more load until the wait is over."""
        due = time.monotonic() + _CHECK_EVERY
        while (now := time.monotonic()) < self._until:
            waiting(self._text(look), self._until - now)
            time.sleep(_POLL)
            if now >= due and not self._is_behind():
                look = run_check(replace(self._request, level="passive"))
                if not (look.exit_code and self._may_wait_for(look)):
                    return
                due = time.monotonic() + _CHECK_EVERY

    def _text(self, look: Report) -> str:
        obstacles = (
            f"GPU {finding.gpus[0].index}: {WAITING_HELPS[finding.id]}"
            for finding in look.causes
            if finding.is_error and finding.gpus and finding.id in WAITING_HELPS
        )
        place = None if self._is_a_rank else place_among(self._place.ahead(), self._uuids)
        count, size = len(look.evidence.targets), self._request.min_free
        return waiting_text(place, count, size, "; ".join(dict.fromkeys(obstacles)))
