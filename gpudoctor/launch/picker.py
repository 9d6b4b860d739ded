"""Look at every GPU, choose some, lease them, and test only those; again if one fails."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudoctor.checker import run_check
from gpudoctor.collect.occupancy import lock_name
from gpudoctor.launch.candidates import Refusal, could_ever_serve, fault_of, gap_of, refusal_for
from gpudoctor.launch.chooser import Candidate, Chooser
from gpudoctor.launch.offers import Offers
from gpudoctor.launch.reservations import RACES, give_way, sizes_for
from gpudoctor.launch.single_check import has_tested
from gpudoctor.model.errors import NotEnoughGpusError, UsageError
from gpudoctor.model.report import Report, exit_code
from gpudoctor.settings.pick import Wanted
from gpudoctor.system import leases
from gpudoctor.system.gpu_lock import gpu_locks
from gpudoctor.system.waiters import Place

# Given some GPUs, says by UUID why the workload does not fit on those that it does not.
Trial = Callable[[Sequence[Candidate]], dict[str, str]]
Waiting = Callable[[str, float], None]  # why, and the seconds left

_LOOK_EVERY, _LOOK_AT_LEAST_EVERY = 2.0, 30.0
_POLL = 0.1
_RETRY_FAILED = 60.0  # a GPU that failed a test is not loaded again sooner


class Picked(NamedTuple):
    gpus: list[Candidate]  # leased to this process
    visible: str
    report: Report


class Picker:
    def __init__(
        self, wanted: Wanted, chooser: Chooser, trial: Trial | None = None, adds: bool = False
    ) -> None:
        """A job divides up the GPUs that it has leased, unless it `adds` to them."""
        self._wanted, self._chooser, self._trial, self._adds = wanted, chooser, trial, adds
        self._failed: dict[str, tuple[Refusal, float]] = {}  # by UUID, with until when
        self._fits: set[str] = set()
        self._indices_mislead = False
        self._place = Place(wanted.came, wanted.count, wanted.min_free or 0)

    def pick(self, look: Report, waiting: Waiting = lambda *_: None) -> Picked:
        wanted = self._wanted
        until, claims = time.monotonic() + wanted.wait, self._claims()
        with self._place:
            while True:
                began = time.monotonic()
                self._failed = {uuid: one for uuid, one in self._failed.items() if one[1] > began}
                try:
                    return self._pick_from(look)
                except NotEnoughGpusError:
                    if _has_a_ghost_that_may_leave(look) and time.monotonic() >= until:
                        look = run_check(replace(wanted.look, outwaits_keepers=True))
                        continue
                    if time.monotonic() >= until or self._is_hopeless(look):
                        raise
                self._wait_to_look(look, claims, until, waiting)
                claims = self._claims()  # first, so that a job that ends during the look is noticed
                look = run_check(wanted.look)

    def _claims(self) -> set[object]:
        return {*leases.listed(with_choices=True), *self._place.ahead()}

    def _wait_to_look(
        self, look: Report, claims: set[object], until: float, waiting: Waiting
    ) -> None:
        """A long queue leaves the driver alone: only those whose turn may have come look."""
        began, offers, one_has_ended = time.monotonic(), self._offers(look), False
        self._place.want(offers.worth_waiting_for)
        while (now := time.monotonic()) < min(until, began + _LOOK_AT_LEAST_EVERY):
            waiting(offers.waiting_text(), until - now)
            time.sleep(_POLL)
            if (present := self._claims()) != claims:
                one_has_ended |= bool(claims - present)
                claims, offers = present, self._offers(look)
            is_due = one_has_ended or now >= began + _LOOK_EVERY
            if is_due and not offers.are_promised_to_others:
                break

    def _offers(self, look: Report, taken: Iterable[str] = ()) -> Offers:
        failed = {uuid: refusal for uuid, (refusal, _) in self._failed.items()}
        ahead = self._place.ahead()
        return Offers(look, self._wanted, self._chooser, failed, ahead, frozenset(taken))

    def _is_hopeless(self, look: Report) -> bool:
        """Whether no job's end could help."""
        possible = sum(could_ever_serve(target, self._wanted) for target in look.evidence.targets)
        return possible < self._wanted.count and look.verdict != "unknown"

    def _pick_from(self, look: Report) -> Picked:
        lost_races = 0
        while True:
            chosen = self._choose(look)
            uuids = [gpu.uuid for gpu in chosen]
            if not self._lease(look, uuids):
                lost_races += 1
                if lost_races > RACES:
                    lost = Refusal("leased to another job", "leased to another job")
                    self._fail(dict.fromkeys(uuids, lost), 0)
                give_way()
                continue
            self._place.want([])  # the leases now keep what it needs
            picked = None
            try:
                picked = self._prove(look, chosen)
            finally:
                if picked is None:
                    leases.release(uuids)
            if picked:
                return picked

    def _lease(self, look: Report, uuids: list[str]) -> bool:
        wanted = self._wanted
        if not leases.take(
            uuids, wanted.allow_shared, sizes_for(os.getpid(), look, wanted.min_free)
        ):
            return False
        is_clear = False
        try:  # a rival may have been promised the same memory at the same moment
            is_clear = set(uuids) <= {gpu.uuid for gpu in self._offers(look, uuids).eligible}
        finally:
            if not is_clear:
                leases.release(uuids)
        return is_clear

    def _choose(self, look: Report) -> list[Candidate]:
        wanted, chooser, offers = self._wanted, self._chooser, self._offers(look)
        if not offers.are_enough:
            raise offers.shortage()
        sharing = {lease.uuid for lease in offers.leases if not lease.ours}
        # A caller that picks again probably has another job in mind.
        had = {one.uuid for one in offers.leases if one.ours and (one.picked_at or self._adds)}
        new = [gpu for gpu in offers.eligible if gpu.uuid not in had]
        eligible = new if len(new) >= wanted.count else offers.eligible
        eligible.sort(key=lambda gpu: -((gpu.free_bytes or 0) >> 26))  # to 64 MiB, for ties
        eligible = _independent_first(look, eligible, sharing)
        chosen = list(chooser.choose(sorted(eligible, key=chooser.rank), wanted.count))
        offered = [gpu for gpu in eligible if gpu in chosen]
        if not len(offered) == len(chosen) == wanted.count:
            raise UsageError(f"choose() must return {wanted.count} of the GPUs that it is given")
        return sorted(chosen, key=lambda gpu: gpu.index)

    def _prove(self, look: Report, chosen: list[Candidate]) -> Picked | None:
        """None if the choice must be made again."""
        by_index = look.evidence.driver.ordinals_are_indices and not self._indices_mislead
        visible = ",".join(str(gpu.index) if by_index else gpu.uuid for gpu in chosen)
        report, uuids = look, [gpu.uuid for gpu in chosen]
        if has_tested(look, uuids, visible):
            self._note_failures(look, uuids)
        # Where the look was not clean, a check of just these shows whether they are affected.
        elif self._wanted.check.active or look.verdict != "healthy":
            report = self._check(chosen, visible)
            seen = report.evidence.visibility
            if by_index and seen and seen.visible != uuids:
                self._indices_mislead = True
                return None
            self._note_failures(report, uuids)
        if not self._failed.keys().isdisjoint(uuids):
            return None
        if not (self._wanted.check.active or self._outwait_tests(look, uuids)):
            tested = Refusal("another gpudoctor is testing it", "being tested")
            self._fail(dict.fromkeys(uuids, tested), 0)
            return None
        untried = [gpu for gpu in chosen if gpu.uuid not in self._fits]
        misfits = self._trial(untried) if self._trial and untried else {}
        self._fits |= set(uuids) - set(misfits)
        unfit = {
            uuid: Refusal(why, "failed the trial", lasting=True) for uuid, why in misfits.items()
        }
        self._fail(unfit, _RETRY_FAILED)
        return None if misfits else Picked(chosen, visible, report)

    def _check(self, chosen: list[Candidate], visible: str) -> Report:
        """Under the very value that the job will get, so that CUDA confirms what it means."""
        beside = self._wanted.allow_shared or any(gpu.busy for gpu in chosen)
        check = replace(self._wanted.check, visible=visible, include_busy=beside, gpus=[])
        check.expect_gpus = None if check.expect_gpus is None else 0  # the look has counted
        return run_check(check)

    def _note_failures(self, report: Report, uuids: list[str]) -> None:
        tested = {target.device.uuid or "": target for target in report.evidence.targets}
        faults = {uuid: why for uuid, one in tested.items() if (why := fault_of(report, one))}
        causes = report.causes
        fails = exit_code(report.verdict, report.findings, report.evidence.request)
        if not faults and (fails or set(uuids) - set(tested)):  # NCCL, the driver or the node
            faults = dict.fromkeys(uuids, refusal_for(causes[0]) if causes else gap_of(report))
        for uuid in faults.keys() & uuids:  # nobody else need wait for it until it is tried again
            self._fail({uuid: faults[uuid]._replace(lasting=True)}, _RETRY_FAILED)
        for uuid in (tested.keys() & uuids) - faults.keys():
            test = tested[uuid].device.test
            if test.plan in ("skip", "tiny") or (test.displaced and not self._wanted.allow_shared):
                overtaken = f"could not be tested: {test.why or 'a job has just started'}"
                self._fail({uuid: Refusal(overtaken, "in use")}, 0)

    def _outwait_tests(self, look: Report, uuids: list[str]) -> bool:
        """Wait for tests that began before our lease, since they hold the memory."""
        until = time.monotonic() + self._wanted.check.timeout / 2
        names = (lock_name(one) for one in look.evidence.targets if one.device.uuid in uuids)
        with gpu_locks(names, lambda: time.monotonic() < until) as granted:
            return granted

    def _fail(self, refusals: dict[str, Refusal], seconds: float) -> None:
        self._failed |= {uuid: (why, time.monotonic() + seconds) for uuid, why in refusals.items()}


def _independent_first(look: Report, offers: list[Candidate], leased: set[str]) -> list[Candidate]:
    """Spread over GPU instances first, because the compute instances of one share memory."""
    targets = {target.device.uuid: target for target in look.evidence.targets}
    taken = Counter(lock_name(targets[uuid]) for uuid in leased if uuid in targets)
    order = {}
    for offer in offers:
        target = targets[offer.uuid]
        shares = bool(target.instance and target.instance.shares_memory)
        order[offer.uuid] = (taken[lock_name(target)] if shares else 0, shares)
        taken[lock_name(target)] += 1
    return sorted(offers, key=lambda offer: order[offer.uuid])


def _has_a_ghost_that_may_leave(look: Report) -> bool:
    has_one = any(found.id == "ghost-memory" for found in look.causes)
    return has_one and not look.evidence.request.outwaits_keepers
