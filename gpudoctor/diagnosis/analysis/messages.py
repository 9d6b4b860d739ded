"""Which faults a message can mean, narrowed by the rest of the evidence."""

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.analysis.cuda_errors import (
    CudaError,
    Faults,
    allocator_ran_out,
    causes_of,
    without_the_disproved,
)
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got


def suspects_of(context: Context, message: Message) -> Faults:
    entry = CATALOG[message.kind]
    if entry.cuda:
        return causes_of(context, CudaError(entry.cuda, message.phase, logged=entry))
    if _is_superseded(context, message.kind):
        return ()
    if message.kind in ("nccl-duplicate", "nccl-usage"):
        if any(gpu.partitioned for gpu in context.gpus):
            return ("mig-nccl-unsupported",)
        if context.messages_of("nccl-duplicate"):
            return ("nccl-duplicate-gpu",)
    if message.kind == "cuda-unavailable" and context.gpus:
        suspects = ("torch-cpu-only", "driver-too-old", "uvm-bad-state", "container-no-gpu")
        return without_the_disproved(context, suspects)
    return without_the_disproved(context, entry.faults)


def _is_superseded(context: Context, kind: str) -> bool:
    if kind == "too-large":
        return allocator_ran_out(context)
    if kind == "rival-driver":
        return bool(got(context.driver.version))
    return bool(context.messages_of(*CATALOG[kind].unless))


def is_decided(context: Context, message: Message) -> bool:
    """A message that was only ever a suspicion stays one, even with a single suspect."""
    suspects = suspects_of(context, message)
    return len(suspects) == 1 and suspects != CATALOG[message.kind].suspects


def showing(context: Context, fault: str) -> list[Message]:
    return [
        message
        for message in context.messages
        if suspects_of(context, message) == (fault,) and is_decided(context, message)
    ]
