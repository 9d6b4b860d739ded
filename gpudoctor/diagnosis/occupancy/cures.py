"""Why a traced job ran out of memory, and what each cure would gain."""

import math
from typing import NamedTuple

from gpudoctor.diagnosis.rule import Claim
from gpudoctor.model.report import THE_JOB
from gpudoctor.model.trace import Census, HeldLine, Shortage
from gpudoctor.model.watch import Growth
from gpudoctor.text.units import list_text, size_text

_WORTH_NAMING = 0.05  # of the room
_BACKWARD = 1.5  # the peak of a whole step, against what its forward pass keeps
_LARGEST_DIVISOR = 64
_MANY_PASSES, _MANY_TENSORS = 4, 16  # a GAN or a Siamese network makes three passes


class Cure(NamedTuple):
    name: str
    words: str
    gain: float
    bound: str = "about"


class _Budget:
    """What a step takes whatever the batch, with what has not been allocated yet."""

    def __init__(self, census: Census, shortage: Shortage) -> None:
        memory, self.needs, self.room = census.memory, census.needs, shortage.room
        self.state = memory.optimizer + self.needs.unallocated
        self.buckets = max(memory.buckets, self.needs.buckets)
        self.parts = {
            "weights": memory.weights,
            "gradients": max(memory.gradients, self.needs.gradients),
            "optimizer state": self.state,
            "DDP's buckets": self.buckets,
            "the optimizer's step": self.needs.workspace,
        }
        self.fixed = sum(self.parts.values())
        self.bound = "at least " if self.needs.unknown_optimizers else ""

    def __str__(self) -> str:
        parts = (f"{size_text(size)} for {what}" for what, size in self.parts.items() if size)
        return f"Whatever the batch, it needs {self.bound}{list_text(parts)}."

    def cures(self) -> list[Cure]:
        needs, share = self.needs, 1 - 1 / max(1, self.needs.ranks)
        found = [
            Cure(
                "bucket-view",
                "Giving DistributedDataParallel gradient_as_bucket_view=True",
                self.buckets,
            ),
            Cure("fused", "Giving the optimizer fused=True", needs.workspace),
            Cure(
                "shard",
                "Sharding the optimizer with ZeroRedundancyOptimizer",
                share * (self.state + needs.workspace),
            ),
        ]
        return [one for one in found if one.gain >= _WORTH_NAMING * self.room]


def traced_claim(census: Census, growth: Growth | None) -> Claim | None:
    """None where the census shows no model, and so says no more than torch's message."""
    shortage = census.shortage
    assert shortage
    budget, lines = _Budget(census, shortage), census.lines or []
    # What a pass allocates shrinks with the batch. A checkpoint or a data set does not.
    apart = [one for one in lines if not one.caller and one.bytes > census.memory.activations / 4]
    top = lines[0] if lines else None
    if shortage.is_moving:
        cause = _weights_do_not_fit(budget)
    elif budget.fixed > budget.room - census.memory.cached:
        cause = _no_batch_fits(budget)
    elif shortage.passes >= (2 if shortage.is_evaluating else _MANY_PASSES):
        cause = _kept_graphs(census, shortage, apart)
    elif growth:
        cause = _leak(growth)
    elif top and _piles_up(census, shortage, top):
        cause = _held_at_a_line(top)
    elif census.memory.weights:
        cause = _batch_too_large(census, shortage, budget, apart)
    else:
        return None
    claim = Claim(
        cause.summary, action="fix-job", seen=cause.seen, confidence="likely", subject=THE_JOB
    )
    gains = (f"{one.words} frees {one.bound} {size_text(one.gain)}." for one in cause.cures)
    claim.advice = " ".join([*gains, cause.otherwise]).strip()
    claim.facts = {"cause": cause.name, "pid": census.pid, "fixed_bytes": budget.fixed}
    for cure in cause.cures[:1]:
        claim.facts |= {"cure": cure.name, "gain_bytes": round(cure.gain)}
    return claim


class _Cause(NamedTuple):
    name: str
    summary: str
    seen: list[str]
    cures: list[Cure]
    otherwise: str = ""


def _weights_do_not_fit(budget: _Budget) -> _Cause:
    summary = (
        f"No batch size fits: it ran out while moving the weights into the "
        f"{size_text(budget.room)} that torch can have."
    )
    advice = "Load the model in bfloat16 or quantised, or shard it across GPUs."
    return _Cause("fixed-costs", summary, [], [], advice)


def _no_batch_fits(budget: _Budget) -> _Cause:
    summary = (
        f"No batch size fits. A step needs {budget.bound}{size_text(budget.fixed)} before any "
        f"activations, of the {size_text(budget.room)} that torch can have."
    )
    if budget.buckets and budget.fixed - budget.buckets < 0.95 * budget.room:
        summary += " It would fit without DDP's buckets."
    cures, otherwise = budget.cures(), ""
    if not cures or budget.fixed - sum(one.gain for one in cures) > 0.9 * budget.room:
        otherwise = "For more room, shard with FSDP, train fewer weights, or use a larger GPU."
    return _Cause("fixed-costs", summary, [str(budget)], cures, otherwise)


def _kept_graphs(census: Census, shortage: Shortage, apart: list[HeldLine]) -> _Cause:
    calls = [one for one in census.lines or [] if one.caller]
    place = (calls[0].caller if calls else shortage.at.caller) or shortage.at
    gain = census.memory.activations - sum(one.bytes for one in apart)
    summary = (
        f"The job keeps the graphs of about {shortage.passes} forward passes, and with them their "
        "activations. A smaller batch only puts the error off."
    )
    seen = [one.sentence for one in calls[:1]]
    if shortage.is_evaluating:
        words = f"Putting the call at {place.place} under torch.no_grad()"
        return _Cause("kept-graphs", summary, seen, [Cure("no-grad", words, gain)])
    words = f"Keeping only .item() or .detach() of the results of {place.place}"
    cure = Cure("detach", words, gain * (1 - 1 / shortage.passes))
    return _Cause(
        "kept-graphs",
        summary,
        seen,
        [cure],
        "If they all need gradients, call backward() after each.",
    )


def _leak(growth: Growth) -> _Cause:
    summary = "The job's memory grew until the GPU was full. A smaller batch only puts that off."
    what = f"the tensors of {growth.line.place}" if growth.line else "what each step leaves behind"
    words = f"Dropping {what}, or keeping .item() or .detach().cpu() instead,"
    return _Cause("leak", summary, [], [Cure("detach", words, growth.rate * growth.seconds)])


def _piles_up(census: Census, shortage: Shortage, line: HeldLine) -> bool:
    is_of_no_pass = not line.caller or (shortage.is_inference and line.tensors >= _MANY_TENSORS)
    return is_of_no_pass and line.bytes > max(census.memory.activations / 2, shortage.request)


def _held_at_a_line(line: HeldLine) -> _Cause:
    summary = f"The tensors that {line.place} allocated fill the GPU."
    otherwise = "If they are a batch, or a cache that grows with it, use a smaller batch."
    return _Cause("kept-tensors", summary, [line.sentence], [_let_go(line)], otherwise)


def _let_go(line: HeldLine) -> Cure:
    words = f"Deleting the tensors of {line.place}, or keeping them on the CPU,"
    return Cure("let-go", words, line.bytes)


def _batch_too_large(
    census: Census, shortage: Shortage, budget: _Budget, apart: list[HeldLine]
) -> _Cause:
    lines, aside = census.lines or [], sum(one.bytes for one in apart)
    known = census.memory.activations - aside + shortage.request
    left = max(1, budget.room - budget.fixed + budget.needs.workspace - aside)
    likely = _BACKWARD * known / max(shortage.progress, 1 / _LARGEST_DIVISOR)
    divisor = min(_LARGEST_DIVISOR, 2 ** math.ceil(math.log2(max(2, likely / left))))
    words = f"A batch of 1/{divisor} the size"
    cures = [Cure("smaller-batch", words, known * (1 - 1 / divisor), "at least")]
    layers = sum(one.in_layers for one in lines) if shortage.passes else 0
    if shortage.is_evaluating and shortage.passes:
        cures.append(Cure("no-grad", "If it is only evaluating, torch.no_grad()", known, "up to"))
    elif layers >= _WORTH_NAMING * budget.room:
        cures.append(Cure("checkpoint", "Checkpointing the layers", layers, "up to"))
    cures += [*map(_let_go, apart), *(one for one in budget.cures() if one.name != "fused")]
    summary = (
        f"The batch is too large. It needs at least {size_text(known)}, and the model leaves "
        f"{size_text(left)} of the {size_text(budget.room)} that torch can have."
    )
    seen = [one.sentence for one in lines[:2] if one.bytes >= _WORTH_NAMING * known]
    return _Cause("batch", summary, seen, cures)
