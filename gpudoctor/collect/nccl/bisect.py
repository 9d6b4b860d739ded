"""After NCCL fails: find the setting that makes it pass, and the smallest group that fails."""

from contextlib import suppress

from gpudoctor.collect.nccl.attempt import AttemptRunner
from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.diagnosis.nccl.attempts import SLOWEST_START, may_be_slow
from gpudoctor.model.nccl import Nccl

_P2P, _SHM = {"NCCL_P2P_DISABLE": "1"}, {"NCCL_SHM_DISABLE": "1"}
_SWITCHES = (
    _P2P,
    _SHM,
    {"NCCL_CUMEM_HOST_ENABLE": "0"},
    {"NCCL_NVLS_ENABLE": "0"},
    {"NCCL_IB_DISABLE": "1"},
    {"NCCL_CUMEM_ENABLE": "0"},
    {"NCCL_MNNVL_ENABLE": "0"},
)
_PATIENCE = 1.5  # seconds for a collective that took milliseconds when it worked
_SHORTEST_START = 4.0


class _OutOfTime(Exception):
    pass


class Bisection:
    def __init__(self, session: Session, nccl: Nccl) -> None:
        self._session, self._nccl = session, nccl
        self._everyone = list(range(len(nccl.layout)))

    def run(self) -> None:
        self._nccl.out_of_time = True
        with suppress(_OutOfTime):
            # Repeat it unchanged first, or any setting would seem to cure a cold start or bad luck.
            if self._fails_again():
                cured = self._find_cure()
                self._find_group()
                self._find_culprit(cured)
            self._nccl.out_of_time = False

    def _fails_again(self) -> bool:
        pool, first = self._session.pool, self._nccl.attempts[0]
        if pool.remaining < 2 * _PATIENCE or pool.has_stuck_workers:
            raise _OutOfTime
        patience = max(2 * _PATIENCE, 0.2 * pool.remaining)
        join_by = pool.within(max(SLOWEST_START, 1.2 * first.seconds), share=0.9)
        again = AttemptRunner(self._session, self._nccl, self._everyone, {}).run(join_by, patience)
        self._nccl.attempts.append(again)
        if may_be_slow(self._nccl, again):
            raise _OutOfTime
        return not again.passed

    def _find_cure(self) -> bool:
        switches = list(_SWITCHES)
        if "/dev/shm" in self._nccl.attempts[0].messages:
            switches.sort(key=lambda switch: switch is not _SHM)
        if self._passes(self._everyone, switches[0]):
            return True
        # Each hang costs seconds, so see first whether any of them can help at all.
        everything = {name: value for switch in switches for name, value in switch.items()}
        if not self._passes(self._everyone, everything):
            return False
        for switch in switches[1:]:
            if self._passes(self._everyone, switch):
                break
        return True

    def _find_group(self) -> None:
        """Halve, and if both halves pass, cross their quarters: any bad pair lands in one group."""
        group = self._everyone
        while len(group) > 2:
            left, right = _halves(group)
            (a, b), (c, d) = _halves(left), _halves(right)
            rounds = ([left, right], [a + c, b + d], [a + d, b + c])
            failing = (self._first_failing([g for g in groups if len(g) > 1]) for groups in rounds)
            smaller = next(filter(None, failing), None)
            if smaller is None:
                break
            group = smaller

    def _find_culprit(self, cured: bool) -> None:
        """Tell a bad GPU from a bad pair, by giving each of the two another partner."""
        failed = [a.numbers for a in self._nccl.attempts if not a.passed and not a.settings]
        pair = min(failed, key=len)
        if len(pair) == 2:
            others = [number for number in self._everyone if number not in pair]
            if others or not cured:
                for number in pair:
                    self._passes(sorted([number, *others[:1]]), {})

    def _first_failing(self, groups: list[list[int]]) -> list[int] | None:
        passed = in_parallel(lambda group: self._passes(group, {}), groups)
        return next((group for group, ok in zip(groups, passed, strict=True) if not ok), None)

    def _passes(self, numbers: list[int], settings: dict[str, str]) -> bool:
        for earlier in self._nccl.attempts[1:]:
            if (earlier.numbers, earlier.settings) == (numbers, settings):
                return earlier.passed
        join_by = self._join_by()
        attempt = AttemptRunner(self._session, self._nccl, numbers, settings).run(
            join_by, _PATIENCE
        )
        self._nccl.attempts.append(attempt)
        return attempt.passed

    def _join_by(self) -> float:
        """An attempt that the deadline would cut short could only mislead, so none is begun."""
        pool = self._session.pool
        known = [a.start_seconds for a in self._nccl.attempts if a.start_seconds is not None]
        needed = 1.5 * max(known) + _PATIENCE / 0.7 if known else 2 * _PATIENCE
        if pool.remaining < needed or pool.has_stuck_workers:
            raise _OutOfTime
        if not known:
            return pool.within(share=0.45)
        return pool.within(max(_SHORTEST_START, 3 * max(known)), share=0.7)


def _halves(group: list[int]) -> tuple[list[int], list[int]]:
    return group[: len(group) // 2], group[len(group) // 2 :]
