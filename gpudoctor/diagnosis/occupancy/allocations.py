"""Where the memory had gone when an allocation failed."""

from collections import Counter
from collections.abc import Iterator

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.watch import neighbours
from gpudoctor.model.gpu import CONTEXT_AT_MOST
from gpudoctor.model.logs import FailedAllocation
from gpudoctor.text.units import GIB, MIB, size_text

_OUTSIDE_THE_ALLOCATOR = 1.25 * GIB  # a context and library workspaces, where no figure is given
# Shares of the card. Between these two, unused reserve may or may not be worth winning back.
_SOME_UNUSED, _MUCH_UNUSED = 0.05, 0.12
TRACE = "gpudoctor watch --trace -- COMMAND"
PREALLOCATION = (
    "JAX and TensorFlow take most of the card as they start, unless "
    "XLA_PYTHON_CLIENT_PREALLOCATE=false or TF_FORCE_GPU_ALLOW_GROWTH=true is set."
)


def is_mostly_outside_torch(failed: FailedAllocation) -> bool:
    return own_and_others(failed)[0] - failed.reserved > max(failed.total / 2, 4 * GIB)


def own_and_others(failed: FailedAllocation) -> tuple[float, list[int]]:
    """The job's own use, and the other processes that the message lists."""
    processes = sorted(failed.processes)
    if failed.own:
        return failed.own, processes
    # In a container the job does not know its own PID, and is listed like any other.
    if mine := next((size for size in processes if size >= 0.98 * failed.reserved), None):
        processes.remove(mine)
        return mine, processes
    return failed.reserved + min(_OUTSIDE_THE_ALLOCATOR, failed.total / 5), processes


def causes(failed: FailedAllocation) -> dict[str, float]:
    """The faults that the figures support, each with the bytes at stake."""
    own, listed = own_and_others(failed)
    others, unused = failed.total - failed.free - own, failed.reserved - failed.allocated
    too_large = {"out-of-memory": float(failed.request)}
    if failed.allowed and failed.allocated + failed.request > 0.9 * failed.allowed:
        return too_large
    if failed.free > max(failed.total / 2, 2 * failed.request) and not failed.allowed:
        return {"uvm-bad-state": failed.free}
    if failed.allocated + failed.request > failed.total:
        return too_large
    would_fit = failed.free + unused >= failed.request
    measured = bool(failed.own or failed.processes)
    crowded = others >= max(768 * MIB, failed.total * (0.1 if measured else 0.2))
    crowded &= failed.free + others + unused >= failed.request
    crowded &= not (failed.allowed and failed.free > failed.request)  # its own limit stopped it
    contexts = len(listed) > 1 and listed[-1] <= CONTEXT_AT_MOST and listed[-1] <= 1.5 * listed[0]
    if contexts and own > 2 * listed[-1]:
        return {"stray-context": sum(listed), **too_large}
    if crowded and not (would_fit and unused > others):
        return {"gpu-occupied": others}
    if would_fit and unused >= _MUCH_UNUSED * failed.total:
        return {"memory-fragmentation": unused}
    if would_fit and unused >= _SOME_UNUSED * failed.total:
        return {"memory-fragmentation": unused, **too_large}
    return too_large


def _causes_in(context: Context, failed: FailedAllocation) -> dict[str, float]:
    """To torch, the job's own other ranks and workers are others too."""
    found, watch = causes(failed), context.evidence.watch
    if watch and "gpu-occupied" in found and not neighbours(context):
        sharers = Counter(use.uuid for use in watch.figures.processes if use.in_job)
        unknown = max((use.unattributed_bytes for use in watch.figures.gpus), default=0)
        if max(sharers.values(), default=0) > 1 and unknown < found["gpu-occupied"] / 2:
            return {"out-of-memory": failed.request}
    return found


def blamed(context: Context, fault: str) -> Iterator[tuple[FailedAllocation, float]]:
    """The last failure that has this cause. Earlier ones were often caught and tried again."""
    failures = context.evidence.text.allocations if context.evidence.text else []
    judged = ((one, _causes_in(context, one)) for one in failures if one.total)
    found = [(one, stakes[fault]) for one, stakes in judged if fault in stakes]
    return iter(found[-1:])


def working(failed: FailedAllocation) -> list[str]:
    own, _ = own_and_others(failed)
    used, unused = failed.total - failed.free, failed.reserved - failed.allocated
    parts = {
        "the job's tensors": failed.allocated,
        "reserved by it but unused": unused,
        "its context and libraries": min(own, used) - failed.reserved,
        "others'": used - own,
        "free": failed.free,
    }
    shares = ", ".join(f"{size_text(size)} {what}" for what, size in parts.items() if size >= MIB)
    about = "" if failed.own or failed.processes else "about "
    sums = (
        f"It asked for {size_text(failed.request)}. Of {size_text(failed.total)}: {about}{shares}."
    )
    return [cite(failed.quote), sums]
