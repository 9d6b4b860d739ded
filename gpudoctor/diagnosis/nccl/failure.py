"""What a failed NCCL run and its retries add up to."""

from collections import defaultdict

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.nccl.attempts import library_misfits, may_be_slow, rejected_layout
from gpudoctor.model.nccl import Attempt, Nccl, NcclRank
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.record import record
from gpudoctor.model.report import GpuRef
from gpudoctor.text.units import list_text, plural, size_text

_SURELY_HUNG = 20.0  # seconds in a collective that takes milliseconds
_STEPS = {"start": "starting", "join": "joining", "bandwidth": "the bandwidth test"}


@record
class NcclFailure:
    context: Context
    nccl: Nccl
    first: Attempt

    @property
    def _plain_retries(self) -> list[Attempt]:
        return [attempt for attempt in self.nccl.attempts[1:] if not attempt.settings]

    @property
    def passed_again(self) -> bool:
        """Whether a plain retry passed. That does not excuse a wrong sum."""
        repeats = [a for a in self._plain_retries if a.numbers == self.first.numbers]
        return any(a.passed for a in repeats) and not self.first.having("wrong")

    @property
    def reproduced(self) -> bool:
        again = (a for a in self._plain_retries if not (a.passed or may_be_slow(self.nccl, a)))
        return bool(self.first.having("wrong")) or any(again)

    @property
    def is_certain(self) -> bool:
        """A hang is certain only if another group passed or it lasted long. It may be slowness."""
        contrast = any(a.passed and len(a.ranks) > 1 for a in self.nccl.attempts)
        long = self.first.start_seconds is not None and self.first.waited >= _SURELY_HUNG
        return self.reproduced and (not self.first.hung or contrast or long)

    @property
    def cure(self) -> dict[str, str] | None:
        cures = [a.settings for a in self.nccl.attempts if a.passed and a.settings]
        unexplained = self.first.having("wrong") and all(a.passed for a in self._plain_retries)
        return None if unexplained else min(cures, key=len, default=None)

    @property
    def guilty(self) -> list[int]:
        """The ranks to blame: one that fails with any partner, or the smallest failing group."""
        if self.first.was_disturbed:
            return [rank.number for rank in self.first.having("died", "stopped")]
        failed = [attempt.numbers for attempt in self._plain_retries if not attempt.passed]
        passed = [attempt.numbers for attempt in self._plain_retries if attempt.passed]
        if not failed or not passed:
            return []  # nothing narrows it down
        smallest = min(failed, key=len)
        cleared = {number for group in passed if len(group) >= len(smallest) for number in group}
        uncleared = [number for number in smallest if number not in cleared]
        repeats = [g for g in failed if len(g) == len(smallest) and set(uncleared) <= set(g)]
        return uncleared if len(uncleared) == 1 and len(repeats) > 1 else smallest

    @property
    def culprits(self) -> list[GpuRef]:
        ranks = [rank for rank in self.first.ranks if rank.number in self.guilty]
        return [ref(target) for rank in ranks if (target := self.context.by_uuid(rank.uuid))]

    @property
    def what_happened(self) -> list[str]:
        first = self.first
        # The others only wait for, or complain about, the rank that is at fault.
        waiting = first.having("waiting")
        behind = [rank for rank in waiting if rank.call != "cuStreamQuery"]
        ranks = (
            first.having("died", "stopped") or first.having("wrong", "failed") or behind or waiting
        )
        alike = defaultdict(list)
        for rank in ranks:
            alike[_fate(rank)].append(rank)
        return [f"{self._name(group)} {fate}" for fate, group in alike.items()][:4]

    @property
    def what_was_tried(self) -> list[str]:
        lines = []
        if self.cure:
            lines.append(f"It passes with {list_text(f'{k}={v}' for k, v in self.cure.items())}.")
        elif any(len(a.settings) > 1 and not a.passed for a in self.nccl.attempts):
            lines.append("It fails with every optional transport turned off, too.")
        if guilty := [rank for rank in self.first.ranks if rank.number in self.guilty]:
            kind = {1: "It is one GPU that breaks it", 2: "It is one pair that breaks it"}
            which = kind.get(len(guilty), "The smallest group that fails")
            lines.append(f"{which}: {self._devices(guilty)}.")
        if self.nccl.out_of_time:
            lines.append("Time ran out before every retry was made.")
        return lines

    def _devices(self, ranks: list[NcclRank]) -> str:
        targets = dict.fromkeys(self.context.by_uuid(rank.uuid) for rank in ranks)
        return list_text(target.label for target in targets if target)

    def _name(self, ranks: list[NcclRank]) -> str:
        if len(ranks) == len(self.first.ranks) > 1:
            return f"All {len(ranks)} ranks"
        numbers = list_text(rank.number for rank in ranks)
        return f"{plural('Rank', len(ranks))} {numbers} ({self._devices(ranks)})"


def analyse(context: Context) -> NcclFailure | None:
    """The failure, unless it was the layout's fault or there was no time to repeat it."""
    nccl = context.evidence.nccl
    if not (nccl and nccl.attempts) or nccl.attempts[0].passed or rejected_layout(nccl):
        return None
    failure = NcclFailure(context, nccl, nccl.attempts[0])
    explained = failure.first.was_disturbed or library_misfits(nccl)
    return failure if failure.reproduced or failure.passed_again or explained else None


def host_settings(nccl: Nccl) -> list[str]:
    if isinstance(nccl.acs, Unavailable):
        acs = nccl.acs.why
    else:
        acs = f"on at {list_text(nccl.acs, 4)}" if nccl.acs else "off"
    facts = [
        f"ACS: {acs}",
        f"IOMMU: {list_text(nccl.iommu) or 'off'}",
        f"/dev/shm: {'missing' if nccl.shm_free is None else f'{size_text(nccl.shm_free)} free'}",
        f"memlock: {'unlimited' if nccl.memlock is None else size_text(nccl.memlock)}",
    ]
    return [f"{nccl.version_text}. {'; '.join(facts)}."]


def _fate(rank: NcclRank) -> str:
    step = _STEPS.get(rank.step, f"the {rank.step}")
    place = f"{'while' if step.endswith('ing') else 'during'} {step}"
    detail = f": {rank.message.rstrip('.')}" if rank.message else ""
    is_in_a_call = rank.call.startswith(("nccl", "cu")) and rank.outcome != "wrong"
    call = f", in {rank.call}" if is_in_a_call else ""
    verb = {
        "died": "died",
        "stopped": "was stopped by a signal",
        "wrong": "got a wrong result",
        "failed": "failed",
    }.get(rank.outcome, "stuck")
    return f"{verb} {place}{call}{detail}."
