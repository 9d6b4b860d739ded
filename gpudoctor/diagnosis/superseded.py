"""What a pasted log says early on, and takes back further down."""

import re

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.messages import CATALOG, VAGUE
from gpudoctor.model.logs import Message

_VERSION = re.compile(r"\b(\d{3})\.(\d{1,3})(?:\.(\d{1,3}))?\b")
_OF_A_MISMATCH = ("cuda-mismatch", "nvml-mismatch", "probe-failed", "nvml-no-driver")
_NOT_LOADED = (
    "probe-skipped",
    "rival-driver",
    "module-unsigned",
    "module-unbuilt",
    "module-build-failed",
    "kernel-headers-missing",
    "kernel-compiler-differs",
)
# These do not count in an nvidia-bug-report whose nvidia-smi works: it also quotes old logs.
_OF_AN_ABSENT_DRIVER = (
    *(*_OF_A_MISMATCH, *_NOT_LOADED, "module-no-device", "no-driver", "no-libcuda", "no-card"),
    *(
        "nvml-no-library",
        "driver-part-missing",
        "toolkit-missing",
        "compiler-missing",
        "media-missing",
        "graphics-unusable",
        "software-renderer",
    ),
)


def curing_load(events: list[Event]) -> Event | None:
    """The load of a module, after the last mismatch, that is as new as the library was."""
    pasted = [one for one in events if one.quote and one.kind in ("api-mismatch", "loaded")]
    mismatches = [one for one in pasted if one.kind == "api-mismatch"]
    if mismatches and pasted[-1].kind == "loaded":
        last, load = mismatches[-1], pasted[-1]
        if _is_before(last, load) and _version(load) >= _version(last):
            return load
    return None


def is_cured(event: Event, load: Event | None) -> bool:
    return event.kind in ("api-mismatch", "init-failed") and _is_before(event, load)


def still_standing(messages: list[Message], events: list[Event], has_gpus: bool) -> list[Message]:
    loads = [one for one in events if one.quote and one.kind == "loaded"]
    cure = curing_load(events)
    has_answered = has_gpus and any(one.kind == "bug-report" for one in messages)
    recoveries = [one for one in messages if CATALOG[one.kind].recovers]
    plugins = [one for one in messages if one.kind == "plugin-registered"]
    excused = [one for one in messages if CATALOG[one.kind].harmless or one.survived]

    def is_taken_back(message: Message) -> bool:
        if has_answered and message.kind in _OF_AN_ABSENT_DRIVER:
            return True
        if message.kind == "nvml-no-library" and plugins:  # it serves a Jetson without NVML
            return _ends_before(message, plugins[0])
        is_cudas = CATALOG[message.kind].cuda or message.kind in ("too-large", "cuda-other")
        if is_cudas and any(_ends_before(message, one) for one in recoveries):
            return True
        if message.kind in (*VAGUE, "nccl-warning"):  # it is only a word in a harmless line
            lines = [one for one in excused if one.quote.source == message.quote.source]
            is_there = any(one.quote.line == message.quote.line for one in lines)
            return is_there and message.count <= sum(one.count for one in lines)
        if message.kind in _NOT_LOADED:
            return bool(loads) and _ends_before(message, loads[-1])
        return message.kind in _OF_A_MISMATCH and _ends_before(message, cure)

    return [message for message in messages if not is_taken_back(message)]


def _version(event: Event) -> tuple[int, ...]:
    match = _VERSION.search(event.text)
    return tuple(map(int, match.groups("0"))) if match else ()


def _is_before(event: Event, load: Event | None) -> bool:
    return bool(event.quote and load and load.quote and event.quote.comes_before(load.quote))


def _ends_before(message: Message, later: Event | Message | None) -> bool:
    if not (later and later.quote) or message.quote.source != later.quote.source:
        return False
    return max(message.last_line, message.quote.line) < later.quote.line
