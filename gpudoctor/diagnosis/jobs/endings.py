"""What the way that a logged job ended says of the cause."""

import re
from typing import get_args

from gpudoctor.catalog.messages import CATALOG, OF_VICTIMS
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.logs import Ending, EndingKind, Message

_JOB_NAMES = re.compile(r"python|pt|ray|vllm|torch|sglang|ollama|llama")  # squashed
_OF_A_SIGKILL = ("host-memory", "oom-killer", "nccl-watchdog")
_LINES_TO_A_KILL = 30


def job_ending(context: Context) -> Ending | None:
    """The most telling sign that the job failed, which may be a failed call to NVML."""
    failed_calls = (Ending("error", one.quote) for one in context.messages_of("nvml-call"))
    return context.ending(*get_args(EndingKind)) or next(failed_calls, None)


def sudden_death(context: Context, kind: EndingKind) -> Ending | None:
    """A signal that nothing led up to. Launchers and schedulers also kill what has failed."""
    ending = context.ending(kind)
    if ending is None or context.ending("bug", "cancelled"):
        return None
    stopped, text = context.ending("stopped"), context.evidence.text
    if (stopped and stopped.quote.comes_before(ending.quote)) or (text and text.allocations):
        return None
    if _follows_an_error(context, ending):
        return None
    for message in context.messages:
        entry = CATALOG[message.kind]
        is_grave = entry.weight == "fatal" and (entry.faults or entry.cuda or entry.nvml)
        if message.kind == "nccl-watchdog" and message.quote.comes_before(ending.quote):
            return None
        if is_grave and message.kind not in (*OF_VICTIMS, *_OF_A_SIGKILL):
            return None
    return ending


def _follows_an_error(context: Context, ending: Ending) -> bool:
    """Whether the job's own error came just before. A dead rank's peers' errors do not count."""
    error = context.ending("exception")
    if error is None or not error.quote.comes_before(ending.quote):
        return False
    is_close = ending.quote.line - error.quote.line <= _LINES_TO_A_KILL
    return is_close and not context.shows(*OF_VICTIMS, *_OF_A_SIGKILL)


def dead_rank(context: Context) -> Ending | None:
    for ending in filter(None, (sudden_death(context, "killed"), sudden_death(context, "crash"))):
        is_a_rank = ending.rank is not None or context.shows("ranks-ended")
        if is_a_rank and ending.name != "SIGABRT":  # torch aborts a rank after another's error
            return ending
    return None


def lost_a_peer_first(context: Context) -> list[Message]:
    """The errors that came before a timeout. torch calls any error one, and the rest follow."""
    if context.ending("bug"):
        return []
    return context.messages_of("failed-early") or [
        gone
        for gone in context.messages_of("nccl-peer-gone")
        for timeout in context.messages_of("nccl-watchdog")
        if gone.quote.comes_before(timeout.quote) and "remote" in gone.quote.text
    ]


def killed_a_job(context: Context) -> bool:
    victims = (one.facts.get("victim", "python") for one in context.messages_of("oom-killer"))
    return any(map(_JOB_NAMES.match, victims))
