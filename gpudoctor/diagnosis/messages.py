"""Which faults a message can mean, narrowed by the rest of the evidence."""

from gpudoctor.catalog.code_names import ErrorCode, error_codes
from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.messages import CATALOG, OF_VICTIMS
from gpudoctor.diagnosis.citation import citations
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.cuda_errors import (
    CudaError,
    Faults,
    allocator_ran_out,
    causes_of,
    without_the_disproved,
)
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.model.report import Facts


def suspects_of(context: Context, message: Message) -> Faults:
    entry = CATALOG[message.kind]
    if entry.cuda:
        return causes_of(context, CudaError(entry.cuda, message.phase, logged=entry))
    if _is_superseded(context, message.kind) or _follows_a_bug(context, message):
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
    if kind == "nvml-other":
        return context.nvml_failure.is_logged
    if kind == "rival-driver":
        return bool(got(context.driver.version))
    return context.shows(*CATALOG[kind].unless)


def _follows_a_bug(context: Context, message: Message) -> bool:
    """The other ranks complain when one dies of its own exception."""
    bug = context.ending("bug")
    return bool(bug and message.kind in OF_VICTIMS and not message.quote.comes_before(bug.quote))


def _codes_of(message: Message) -> list[tuple[str, ErrorCode]]:
    """Each library's code that has no entry of its own."""
    return [
        (library, code)
        for library in ("cuda", "nvml")
        if (number := message.facts.get(f"{library}_error"))
        for code in error_codes(library).values()
        if str(code.number) == number
    ]


def code_meanings(message: Message) -> list[str]:
    return [f"That is {library.upper()} {code}." for library, code in _codes_of(message)]


def is_decided(context: Context, message: Message) -> bool:
    """Whether it means one fault. It does not if the catalogue lists that as a mere suspect."""
    suspects = suspects_of(context, message)
    return len(suspects) == 1 and suspects != CATALOG[message.kind].suspects


def showing(context: Context, fault: str) -> list[Message]:
    return [
        message
        for message in context.messages
        if suspects_of(context, message) == (fault,) and is_decided(context, message)
    ]


def facts_in(seen: list[str]) -> Facts:
    """The facts of the first cited line that has any."""
    for citation in citations(seen):
        source = citation.source
        if isinstance(source, Event) and source.code is not None:
            return {source.kind: source.code}
        if isinstance(source, Message):
            entry = CATALOG[source.kind]
            codes = {"cuda_error": entry.cuda, "nvml_error": entry.nvml}
            codes |= {f"{library}_error": code.number for library, code in _codes_of(source)}
            return {"message": source.kind, **{name: code for name, code in codes.items() if code}}
    return {}


def ranks_in(seen: list[str]) -> list[int]:
    """A CUDA error is the fault of the rank that prints it. NCCL's are printed by the victims."""
    messages = (one.source for one in citations(seen) if isinstance(one.source, Message))
    blaming = (one for one in messages if CATALOG[one.kind].cuda or one.kind == "too-large")
    return [rank for message in blaming for rank in message.ranks]
