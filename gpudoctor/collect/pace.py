"""Adding up a job's time between its backward passes, which leaves out all before and after."""

from gpudoctor.model.job_replies import Counters, Rates
from gpudoctor.model.jobs import LiveJob, Pace

_A_PAUSE = 30.0  # seconds, as for an evaluation or a checkpoint


class Pacer:
    def __init__(self) -> None:
        self._pace = Pace()
        self._last: tuple[float, int, float] | None = None  # the sample before
        self._gap: Pace | None = None  # since the last backward pass that was seen
        self.has_trained = False

    def note(
        self, job: LiveJob, now: float, counters: dict[int, Counters], rates: dict[int, Rates]
    ) -> None:
        job.pace = self._pace
        ranks = [counters[one.pid] for one in job.ranks if one.pid in counters]
        loads = [rates[gpu].busy if gpu in rates else None for gpu in job.gpus]
        if not (ranks and loads) or None in loads:
            self._last = self._gap = None
            return
        wakes, backward = ranks[0].backward_wakes, ranks[0].backward_seconds
        before, self._last = self._last, (now, wakes, backward)
        self.has_trained = backward > 0 or wakes > 1
        if before is None:
            return
        if gap := self._gap:
            # A model that is split across GPUs keeps one of them busy at a time.
            busy = sum(filter(None, loads)) / 100 / min(len(loads), len(ranks))
            gap.seconds += now - before[0]
            gap.busy += busy * (now - before[0])
            gap.backward += backward - before[2]
        if wakes > before[1] or backward > before[2]:
            if gap and gap.seconds < _A_PAUSE:
                self._add(gap)
            self._gap = Pace()

    def _add(self, gap: Pace) -> None:
        pace = self._pace
        pace.seconds, pace.busy = pace.seconds + gap.seconds, pace.busy + gap.busy
        pace.backward, pace.count = pace.backward + gap.backward, pace.count + 1
        pace.longest_gap = max(pace.longest_gap, gap.seconds)
