"""The watcher's side of --trace: the job's environment, and reading what its processes noted."""

import json
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from gpudoctor.diagnosis.driver.visible_devices import uuid_digits
from gpudoctor.model.watch import TracedContext
from gpudoctor.system.procfs import list_numbers, read_text
from gpudoctor.watch.stats import Stats

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "tracer")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.M)
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python\d|^<|/sitecustomize\.py$")
_MOST_CONTEXTS = 1024


def tracing(environment: Mapping[str, str], folder: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (_SITE, environment.get("PYTHONPATH"))))
    return {**environment, "PYTHONPATH": path, "GPUDOCTOR_TRACE": folder}


def read_traces(folder: str, stats: Stats) -> tuple[list[TracedContext], list[str]]:
    """The contexts, and why others may have been missed."""
    contexts: list[TracedContext] = []
    problems, pids = set(), list_numbers(folder)
    for pid in pids:
        for note, stack in _notes(read_text(f"{folder}/{pid}") or ""):
            if "problem" in note:
                problems.add(str(note["problem"])[:200])
            elif "uuid" in note and len(contexts) < _MOST_CONTEXTS:
                with suppress(LookupError, TypeError, ValueError):
                    contexts.append(_context(pid, note, stack or note["main"], stats))
    if not pids:
        problems.add("no Python process imported a framework, or it ignores PYTHONPATH")
    return sorted(contexts, key=lambda one: (one.rank or 0, one.pid)), sorted(problems)


def _notes(text: str) -> Iterator[tuple[dict[str, Any], list[tuple[str, int]]]]:
    """Each note, with the stack of the thread that made its context, if that was Python's."""
    stacks: list[list[tuple[str, int]]] = []
    for part in re.split(r"^(\{.*\})$|^Stack \(most recent call first\):$", text, flags=re.M):
        if part and part.startswith("{"):
            with suppress(ValueError):
                note = json.loads(part)
                yield note, stacks.pop(0) if stacks and "uuid" in note else []
        elif frames := _FRAME.findall(part or ""):
            stacks.append([(_unescape(file), int(line)) for file, line in frames])


def _unescape(file: str) -> str:
    """faulthandler writes ASCII only."""
    escape = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4})"
    return re.sub(escape, lambda match: chr(int(match[1][1:], 16)), file)


def _context(
    pid: int, note: dict[str, Any], stack: list[tuple[str, int]], stats: Stats
) -> TracedContext:
    # The innermost line that is the user's own; a thread of torch's has none.
    file, line = next((frame for frame in stack if not _LIBRARY.search(frame[0])), stack[0])
    path = os.path.normpath(os.path.join(note["cwd"], file))
    device = next(
        (d for d in stats.devices if uuid_digits(d.target.device.uuid) == note["uuid"]), None
    )
    sampled = device and device.processes.get(pid)
    return TracedContext(
        pid=pid,
        rank=int(note["rank"]) if str(note["rank"]).isdecimal() else None,
        gpu=device.target.gpu.index if device else None,
        bytes=sampled.first_steady or sampled.memory.peak if sampled else None,
        file=path.removeprefix(f"{note['cwd']}/"),
        line=int(line),
        code=linecache.getline(path, int(line)).strip()[:120] if os.path.isfile(path) else "",
    )
