"""Rules about a job that does not fit."""

from gpudoctor.diagnosis.citation import restate
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.jobs.watch import growth_text, is_traced, neighbours
from gpudoctor.diagnosis.occupancy.allocations import (
    PREALLOCATION,
    TRACE,
    blamed,
    causes,
    is_mostly_outside_torch,
    working,
)
from gpudoctor.diagnosis.occupancy.cures import traced_claim
from gpudoctor.diagnosis.occupancy.occupied import shortfall_of
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.logs import ALLOCATOR_SETTINGS, EXPANDABLE, Message
from gpudoctor.model.report import Facts
from gpudoctor.text.units import duration_text, size_text


def _need_less(context: Context, message: Message) -> Remedy:
    advice = "Use a smaller batch, context or model, or a larger GPU."
    if "cache" in message.quote.text.lower():
        advice = "Lower --max-model-len, raise --gpu-memory-utilization, or use more GPUs."
    elif framework(context) == "llama":
        advice = "Put fewer layers on the GPU (-ngl, num_gpu), or use a shorter context (-c)."
    elif framework(context) in ("jax", "tensorflow"):
        advice += f" {PREALLOCATION}"
    elif framework(context) == "torch" and not context.evidence.watch:
        advice += " To see what fills the GPU, and whether others had some of it:"
        return Remedy(advice, TRACE, action="fix-job")
    advice += " The message does not say whether others had some of the memory; this does:"
    return Remedy(advice, "gpudoctor check", action="fix-job")


@Rule(
    "out-of-memory",
    reads=("device.memory",),
    caused_by=("ghost-memory",),
    follows=("stray-context",),
    remedies={"too-large": _need_less, "allocator-assert": _need_less},
)
def out_of_memory(context: Context) -> Claims:
    """The GPU has less free memory than the job needs.

    What was seen: Less than `--min-free` is free, and no other job is the reason. In a log, the
    job's own tensors filled the card. Under `watch --trace`, `facts.cause` is `fixed-costs`,
    `kept-graphs`, `leak`, `kept-tensors` or `batch`.
    Why it matters: Waiting will not help.
    What to do: Use a larger GPU, or make the job smaller. `gpudoctor watch --trace` says how, and
    what each change would gain.
    When this is wrong: Sizes are binary, so an "80 GB" card has a little under 80G free.
    Sources: nvml.h.
    """
    for target, usage in context.usages.items():
        if not usage.occupied and (shortfall := shortfall_of(context, target, usage)):
            advice = "Use a larger GPU, or ask for less."
            yield Claim(f"Only {shortfall}.", [ref(target)], action="fix-job", advice=advice)
    if traced := _traced(context):
        yield traced
        return
    for failed, _ in blamed(context, "out-of-memory"):
        claim = Claim(
            f"The job itself is too large for this GPU's {size_text(failed.total)}.",
            action="fix-job",
            seen=working(failed),
            facts={"requested_bytes": failed.request, "total_bytes": failed.total},
            advice="Use a smaller batch or input, mixed precision or gradient checkpointing, or a "
            "larger GPU. If it grows with each step, look for tensors kept with their graph.",
        )
        if failed.request > failed.total:
            claim.summary = "One tensor alone is larger than the whole GPU."
            claim.advice = (
                "Look at the shapes in that line of the job; a broadcast is often to blame."
            )
        elif failed.allowed:
            claim.summary = f"The job is limited to {size_text(failed.allowed)}, and needs more."
            claim.advice = (
                "Raise its torch.cuda.set_per_process_memory_fraction, or make it smaller."
            )
        elif is_mostly_outside_torch(failed):
            claim.summary = "Most of the job's memory is held by something other than torch."
            claim.advice = f"Look for another framework in the same process. {PREALLOCATION}"
        elif context.evidence.watch and context.evidence.watch.growth:
            claim.summary = "The job's memory grew until the GPU was full."
            claim.advice = "A smaller batch only puts that off. See memory-leak."
        elif len(causes(failed)) > 1:
            claim.confidence = "likely"
        else:
            claim.advice += " An allocator setting will not help."
        watch = context.evidence.watch
        if watch and watch.shortage:
            claim.seen += (one.sentence for one in (watch.shortage.lines or [])[:2])
        elif not is_traced(context) and not is_mostly_outside_torch(failed):
            claim.advice += " To see what fills it, and what each cure would gain:"
            claim.commands = [TRACE]
        yield claim


def _traced(context: Context) -> Claim | None:
    """The census has the last word, unless the job's own error points elsewhere."""
    watch, text = context.evidence.watch, context.evidence.text
    if not (watch and (census := watch.shortage) and census.shortage):
        return None
    failed = next((one for one, _ in blamed(context, "out-of-memory")), None)
    # The error may have gone to a file of the job's own.
    is_unheard = not (text and (text.allocations or text.failure)) and not neighbours(context)
    is_ordinary = failed and failed.request <= failed.total and not is_mostly_outside_torch(failed)
    if not (is_unheard or is_ordinary):
        return None
    claim = traced_claim(census, next((one for one in watch.growth if one.pid == census.pid), None))
    if claim:
        ran_out = f"It ran out at {census.shortage.at.place}."
        claim.seen.append(restate(failed.quote, ran_out) if failed else ran_out)
    return claim


@Rule("memory-fragmentation", of_the_job=True)
def memory_fragmentation(context: Context) -> Claims:
    """The job had the memory that it asked for, but not in one piece.

    What was seen: In PyTorch's error, reserved but unused memory is 12% of the card or more, and
    with what is free it covers the request. From 5% it is only possible.
    Why it matters: The job can fit as it is.
    What to do: Give the allocator the setting in the finding, before the job starts.
    When this is wrong: torch suggests this in nearly every such error, whatever the figures. If the
    setting is on already, the job has to be made smaller.
    Sources: PyTorch's notes on CUDA memory management.
    """
    for failed, unused in blamed(context, "memory-fragmentation"):
        # A saved report may hold any text here, and this goes into a command.
        setting = failed.setting if failed.setting in ALLOCATOR_SETTINGS else EXPANDABLE
        claim = Claim(
            f"{size_text(unused)} was reserved but unused, in pieces too small for the request.",
            action="fix-job",
            seen=working(failed),
            advice="Put this in the shell or the job script, before the line that starts Python:",
            commands=[f"export {setting}"],
            confidence="possible" if len(causes(failed)) > 1 else "likely",
        )
        if context.shows("segments-expandable"):
            claim.advice = "Expandable segments are on already, so make the job smaller."
            claim.commands = []
        yield claim


@Rule("memory-leak", "warning", of_a_process=True, of_the_job=True, action="fix-job")
def memory_leak(context: Context) -> Claims:
    """The job's GPU memory keeps growing.

    What was seen: Under `watch`, a process's memory rose in each fifth of 10 s or more, to new
    heights and without slowing, by 1% of the card or more. Warm-up, loading weights, a cache that
    levels off and an epoch's sawtooth are not leaks.
    Why it matters: The job will run out of memory, whatever its batch size.
    What to do: Look for tensors that are kept from step to step, such as losses or outputs added to
    a list with their graph. Keep `loss.item()` or `output.detach().cpu()` instead.
    When this is wrong: Until the first epoch ends, memory that is freed then looks like a leak.
    Sources: PyTorch's notes on CUDA memory management.
    """
    if context.evidence.watch is None:
        return
    for growth in context.evidence.watch.growth:
        facts: Facts = {"pid": growth.pid, "bytes_per_second": round(growth.rate)}
        if growth.free is not None and growth.rate > 0:
            facts["seconds_to_full"] = round(growth.free / growth.rate)
        claim = Claim(
            growth_text(growth),
            seen=[f"It rose steadily for {duration_text(growth.seconds)}."],
            advice="Look for tensors that are kept from step to step, such as losses or outputs "
            "in a list. Keep loss.item() or output.detach().cpu() instead.",
            confidence="likely",
            facts=facts,
            subject=f"PID {growth.pid}" + (f" ({growth.name})" if growth.name else ""),
        )
        if line := growth.line:
            claim.seen.append(f"The line that grows is {line}")
            claim.facts |= {"file": line.file, "line": line.line}
            claim.advice = "Drop what that line makes, or keep its .item() or .detach().cpu()."
        elif not is_traced(context):
            claim.advice, claim.commands = f"{claim.advice} To find the line:", [TRACE]
        yield claim
