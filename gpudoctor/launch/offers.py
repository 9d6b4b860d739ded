"""Which devices a request may take now, given a look, the leases and the queue."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping

from gpudoctor.collect.occupancy import lease_holder, named_holder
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
from gpudoctor.launch.turns import kept_for_others, waiting_text
from gpudoctor.model.errors import NotEnoughGpusError
from gpudoctor.model.gpu import Target
from gpudoctor.model.report import Report
from gpudoctor.settings.pick import Wanted
from gpudoctor.system import leases
from gpudoctor.system.waiters import Waiter, place_among
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import count_text, duration_text, list_text, plural


class Offers:
    def __init__(
        self,
        look: Report,
        wanted: Wanted,
        chooser: Chooser,
        failed: Mapping[str, Refusal],
        ahead: list[Waiter],
        taken: frozenset[str] = frozenset(),
    ) -> None:
        """`failed` is by UUID. `taken` are those that this request has just leased."""
        self._look, self._wanted, self._chooser = look, wanted, chooser
        self._failed, self._ahead, self._taken = failed, ahead, taken
        self.leases = leases.listed(with_choices=True)
        self.eligible: list[Candidate] = []
        self._refusals: dict[Target, Refusal] = {}
        self._promised: set[str] = set()  # to other requests, whatever a new look would show
        targets = [one for gpu in look.evidence.gpus for one in gpu.targets or [Target(gpu, gpu)]]
        outcomes = {target: self._judge(target) for target in targets}
        offers = [one for one in outcomes.values() if isinstance(one, Candidate)]
        earlier = (one for one in self.leases if one.pid != os.getpid() or one.uuid not in taken)
        own = {lease.uuid for lease in earlier if lease.ours}
        kept = kept_for_others(ahead, [one.uuid for one in offers if not one.busy], own)
        self._promised.update(kept)
        for target, outcome in outcomes.items():
            if isinstance(outcome, Refusal):
                self._refusals[target] = outcome
            elif outcome.uuid in kept:
                self._refusals[target] = _kept_for(kept[outcome.uuid])
            else:
                self.eligible.append(outcome)
        lasting = {target for target, refusal in self._refusals.items() if refusal.lasting}
        possible = (one for one in targets if one not in lasting and could_ever_serve(one, wanted))
        self.worth_waiting_for = {one.device.uuid for one in possible if one.device.uuid}
        if fault_of_the_node(look):
            self.worth_waiting_for.clear()

    @property
    def are_enough(self) -> bool:
        return len(self.eligible) >= self._wanted.count and not fault_of_the_node(self._look)

    @property
    def are_promised_to_others(self) -> bool:
        """Whether too few would be left even if every process ended."""
        devices = self.worth_waiting_for
        return len(devices - self._promised) < self._wanted.count <= len(devices)

    def _judge(self, target: Target) -> Candidate | Refusal:
        look, wanted, uuid = self._look, self._wanted, target.device.uuid or ""
        if fault := fault_of(look, target):
            return fault
        # A job may divide up its own leases, but one process cannot have a device twice.
        is_had = leases.is_held(uuid) and uuid not in self._taken
        others = [one for one in self.leases if one.uuid == uuid and (is_had or not one.ours)]
        for lease in others:
            if is_had or not (wanted.allow_shared and lease.shared):
                self._promised.add(uuid)
                return _leased(lease)
        if uuid in self._failed:
            return self._failed[uuid]
        if not target.gpu.targets:
            return Refusal("MIG is on, and it has no instance", "unsuitable", lasting=True)
        if doubt := doubt_about_use(look, target, wanted):
            return doubt
        offer = candidate(look, target, wanted, list(map(lease_holder, others)))
        if self._chooser.eligible(offer):
            return offer
        if offer.unsuitable is None or not could_ever_serve(target, wanted):
            why = offer.unsuitable or "the chooser ruled it out"
            return Refusal(why, "unsuitable", lasting=True)
        is_in_use = offer.busy and not wanted.allow_shared
        return Refusal(offer.unsuitable, "in use" if is_in_use else "too little is free")

    def waiting_text(self) -> str:
        alike = defaultdict(list)
        for target, refusal in self._refusals.items():
            alike[refusal.brief].append(target.label.removeprefix("GPU "))
        obstacles = "; ".join(
            f"{plural('GPU', len(names))} {list_text(names)}: {brief}"
            for brief, names in alike.items()
        )
        place = place_among(self._ahead, self.worth_waiting_for)
        return waiting_text(place, self._wanted.count, self._wanted.min_free, obstacles)

    def shortage(self) -> NotEnoughGpusError:
        look, count, usable = self._look, self._wanted.count, len(self.eligible)
        refusals = {target.label: refusal for target, refusal in self._refusals.items()}
        asked = f"{count_text(count, 'GPU')} wanted, but"
        summary = f"{asked} {f'only {usable}' if usable else 'none'} free"
        if not refusals and look.gpus:
            summary = f"{asked} only {usable} here"
        elif refusals and usable + len(refusals) < count:
            summary += f" of the {usable + len(refusals)} here"
        unknown = sum(not refusal.certain for refusal in refusals.values())
        if (fault := fault_of_the_node(look)) or not look.gpus:
            fault = fault or next((refusal_for(one) for one in look.causes if one.is_error), None)
            summary = f"{asked} none usable"
            refusals = {"this machine": fault or gap_of(look), **refusals}
            usable, unknown = 0, 0 if fault else count
        reasons = {label: escape_control(refusal.why) for label, refusal in refusals.items()}
        return NotEnoughGpusError(summary, reasons, certain=usable + unknown < count)


def _leased(lease: leases.Listed) -> Refusal:
    who = lease_holder(lease).label
    if lease.picked_at is None:
        return Refusal(f"leased to {who}", "leased to another job")
    left = duration_text(max(0, lease.picked_at + leases.CHOICE_SECONDS - time.monotonic()))
    return Refusal(f"picked by {who}, and kept for it for {left} more", "just picked by another")


def _kept_for(waiter: Waiter) -> Refusal:
    who = named_holder(waiter.pid).label
    needs = f"has waited {duration_text(waiter.seconds)} for {count_text(waiter.wanted, 'GPU')}"
    return Refusal(f"kept for {who}, which {needs}", "kept for an earlier request")
