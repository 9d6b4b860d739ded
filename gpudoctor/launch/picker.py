"""Look at every GPU, choose some, lease them, and test only those; again if one fails."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudoctor.checker import run_check
from gpudoctor.collect.occupancy import lease_holder, lock_name
from gpudoctor.launch.candidates import (
    Refusal,
    candidate,
    could_ever_serve,
    doubt_about_use,
    fault_of,
    fault_of_the_node,
    gap_of,
    refusal_for,
)
from gpudoctor.launch.chooser import Candidate, Chooser
from gpudoctor.launch.single_check import has_tested
from gpudoctor.model.errors import NotEnoughGpusError, UsageError
from gpudoctor.model.gpu import Target
from gpudoctor.model.report import Report, exit_code
from gpudoctor.settings.pick import Wanted
from gpudoctor.system import leases
from gpudoctor.system.gpu_lock import gpu_locks
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import count_text

# Given some GPUs, says by UUID why the workload does not fit on those that it does not.
Trial = Callable[[Sequence[Candidate]], dict[str, str]]
Waiting = Callable[[str, float], None]  # why, and the seconds left

_LOOK_EVERY = 2.0
_POLL = 0.1
_RETRY_FAILED = 60.0  # a GPU that failed a test is not loaded again sooner
_LEASE_TRIES = 50


class Picked(NamedTuple):
    gpus: list[Candidate]  # leased to this process
    visible: str
    report: Report


class Picker:
    def __init__(self, wanted: Wanted, chooser: Chooser, trial: Trial | None = None) -> None:
        self._wanted, self._chooser, self._trial = wanted, chooser, trial
        self._failed: dict[str, tuple[Refusal, float]] = {}  # by UUID, with until when
        self._fits: set[str] = set()
        self._indices_mislead = False

    def pick(self, look: Report, waiting: Waiting = lambda *_: None) -> Picked:
        wanted = self._wanted
        until, before = time.monotonic() + wanted.wait, leases.listed()
        while True:
            began = time.monotonic()
            self._failed = {uuid: one for uuid, one in self._failed.items() if one[1] > began}
            try:
                return self._pick_from(look)
            except NotEnoughGpusError as shortage:
                if _has_a_ghost_that_may_leave(look) and time.monotonic() >= until:
                    look = run_check(replace(wanted.look, outwaits_keepers=True))
                    continue
                if time.monotonic() >= until or self._is_hopeless(look):
                    raise
                why = shortage.summary
            again = min(until, time.monotonic() + _LOOK_EVERY)
            while time.monotonic() < again:
                waiting(why, until - time.monotonic())
                time.sleep(_POLL)
                if set(before) - set(leases.listed()):
                    break
            before = leases.listed()  # first, so that a job that ends during the look is noticed
            look = run_check(wanted.look)

    def _is_hopeless(self, look: Report) -> bool:
        """Whether no job's end could help."""
        possible = sum(could_ever_serve(target, self._wanted) for target in look.evidence.targets)
        return possible < self._wanted.count and look.verdict != "unknown"

    def _pick_from(self, look: Report) -> Picked:
        wanted, lost_races = self._wanted, 0
        while True:
            chosen = self._choose(look)
            uuids = [gpu.uuid for gpu in chosen]
            if not leases.take(uuids, wanted.allow_shared):
                lost_races += 1
                if lost_races > _LEASE_TRIES:
                    self._fail(dict.fromkeys(uuids, Refusal("leased to another job")), 0)
                time.sleep(random.SystemRandom().uniform(0, 0.02))
                continue
            picked = None
            try:
                picked = self._prove(look, chosen)
            finally:
                if picked is None:
                    leases.release(uuids)
            if picked:
                return picked

    def _choose(self, look: Report) -> list[Candidate]:
        wanted, chooser = self._wanted, self._chooser
        taken = leases.obstacles(wanted.allow_shared)
        sharing = {lease.uuid for lease in leases.listed() if not lease.ours}
        refusals: dict[str, Refusal] = {}
        eligible = []
        for gpu in look.evidence.gpus:
            for target in gpu.targets or [Target(gpu, gpu)]:
                uuid = target.device.uuid or ""
                offer = candidate(look, target, wanted, shared_lease=uuid in sharing)
                if fault := fault_of(look, target):
                    refusals[target.label] = fault
                elif uuid in taken:
                    refusals[target.label] = Refusal(f"leased to {lease_holder(taken[uuid]).label}")
                elif uuid in self._failed:
                    refusals[target.label] = self._failed[uuid][0]
                elif not gpu.targets:
                    refusals[target.label] = Refusal("MIG is on, and it has no instance")
                elif doubt := doubt_about_use(look, target, wanted):
                    refusals[target.label] = doubt
                elif not chooser.eligible(offer):
                    refusals[target.label] = Refusal(offer.unsuitable or "the chooser ruled it out")
                else:
                    eligible.append(offer)
        if len(eligible) < wanted.count or fault_of_the_node(look):
            raise _shortage(look, wanted.count, len(eligible), refusals)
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
            self._fail(dict.fromkeys(uuids, Refusal("another gpudoctor is testing it")), 0)
            return None
        untried = [gpu for gpu in chosen if gpu.uuid not in self._fits]
        misfits = self._trial(untried) if self._trial and untried else {}
        self._fits |= set(uuids) - set(misfits)
        self._fail({uuid: Refusal(why) for uuid, why in misfits.items()}, _RETRY_FAILED)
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
        self._fail({uuid: faults[uuid] for uuid in uuids if uuid in faults}, _RETRY_FAILED)
        for uuid in (tested.keys() & uuids) - faults.keys():
            test = tested[uuid].device.test
            if test.plan in ("skip", "tiny") or (test.displaced and not self._wanted.allow_shared):
                overtaken = Refusal(f"could not be tested: {test.why or 'a job has just started'}")
                self._fail({uuid: overtaken}, 0)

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


def _shortage(
    look: Report, count: int, usable: int, refusals: dict[str, Refusal]
) -> NotEnoughGpusError:
    summary = (
        f"{count_text(count, 'GPU')} wanted, but {f'only {usable}' if usable else 'none'} free"
    )
    if not refusals and look.gpus:
        summary = f"{count_text(count, 'GPU')} wanted, but only {usable} here"
    elif refusals and usable + len(refusals) < count:
        summary += f" of the {usable + len(refusals)} here"
    unknown = sum(not refusal.certain for refusal in refusals.values())
    if (fault := fault_of_the_node(look)) or not look.gpus:
        fault = fault or next((refusal_for(one) for one in look.causes if one.is_error), None)
        summary = f"{count_text(count, 'GPU')} wanted, but none usable"
        refusals = {"this machine": fault or gap_of(look), **refusals}
        usable, unknown = 0, 0 if fault else count
    reasons = {label: escape_control(refusal.why) for label, refusal in refusals.items()}
    return NotEnoughGpusError(summary, reasons, certain=usable + unknown < count)
