"""The watcher's side of --trace: the job's environment, and reading what its processes noted."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudoctor.collectives.frames import own_frame
from gpudoctor.model.codec import decode
from gpudoctor.model.job_replies import Frame, Stack
from gpudoctor.model.trace import Census, Censuses, SourceLine
from gpudoctor.model.watch import TracedContext, WatchEvidence
from gpudoctor.system.procfs import list_numbers, read_text
from gpudoctor.watch.censuses import add_censuses, with_code
from gpudoctor.watch.stats import Stats

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "tracer")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.M)
_MOST_CONTEXTS = 1024
_POLLS, _POLL = 150, 0.02


def tracing(environment: Mapping[str, str], folder: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (_SITE, environment.get("PYTHONPATH"))))
    return {**environment, "PYTHONPATH": path, "GPUDOCTOR_TRACE": folder}


def read_traces(folder: str, stats: Stats, watch: WatchEvidence) -> None:
    watch.figures.contexts, watch.untraced = _contexts(folder, stats)
    censuses: list[Census] = []
    problems = set()
    for file in sorted(Path(folder).glob("*.memory")):
        try:
            found = decode(Censuses, json.loads(read_text(str(file)) or ""), file.name)
            for census in found.censuses:
                census.pid = int(file.stem)
        except ValueError as error:
            problems.add(f"its notes are damaged: {error}")
        else:
            censuses += found.censuses
            problems.add(found.problem and f"torch's private hooks failed: {found.problem[:200]}")
    watch.unsplit = sorted(filter(None, problems))
    if not (censuses or watch.unsplit):
        watch.unsplit = ["no process allocated through torch 2.1 or later"]
    add_censuses(watch, stats, censuses, bool(watch.figures.exit_code) and not watch.interrupted)


def traced_stack(folder: str, pid: int) -> Stack | None:
    """The main thread's, if the tracer in that process answers."""
    asked, answer = Path(folder, f"{pid}.asked"), Path(folder, f"{pid}.stack")
    with suppress(OSError):
        answer.unlink(missing_ok=True)
        if Path(folder, f"{pid}.memory").exists():
            asked.touch()
            for _ in range(_POLLS):
                time.sleep(_POLL)
                if text := read_text(str(answer)):
                    return Stack(_frames(text.rpartition("(most recent call first):")[2]))
    return None


def _contexts(folder: str, stats: Stats) -> tuple[list[TracedContext], list[str]]:
    """The contexts, and why others may have been missed."""
    contexts: list[TracedContext] = []
    problems, pids = set(), list_numbers(folder)
    for pid in pids:
        for note, stack in _notes(read_text(f"{folder}/{pid}") or ""):
            if "problem" in note:
                problems.add(str(note["problem"])[:200])
            elif "uuid" in note and len(contexts) < _MOST_CONTEXTS:
                with suppress(LookupError, TypeError, ValueError):
                    contexts.append(
                        _context(pid, note, stack or [Frame(*one) for one in note["main"]], stats)
                    )
    if not pids:
        problems.add("no Python process imported a framework, or it ignores PYTHONPATH")
    return sorted(contexts, key=lambda one: (one.rank or 0, one.pid)), sorted(problems)


def _notes(text: str) -> Iterator[tuple[dict[str, Any], list[Frame]]]:
    """Each note, with the stack of the thread that made its context, if that was Python's."""
    stacks: list[list[Frame]] = []
    for part in re.split(r"^(\{.*\})$|^Stack \(most recent call first\):$", text, flags=re.M):
        if part and part.startswith("{"):
            with suppress(ValueError):
                note = json.loads(part)
                yield note, stacks.pop(0) if stacks and "uuid" in note else []
        elif frames := _frames(part or ""):
            stacks.append(frames)


def _frames(text: str) -> list[Frame]:
    return [Frame(_unescape(file), int(line)) for file, line in _FRAME.findall(text)]


def _unescape(file: str) -> str:
    """faulthandler writes ASCII only."""
    escape = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4})"
    return re.sub(escape, lambda match: chr(int(match[1][1:], 16)), file)


def _context(pid: int, note: dict[str, Any], stack: list[Frame], stats: Stats) -> TracedContext:
    frame = own_frame(stack) or stack[0]  # a thread of torch's has no line of the user's
    path = os.path.normpath(os.path.join(note["cwd"], frame.file))
    source, device = with_code(SourceLine(path, int(frame.line))), stats.by_uuid(note["uuid"])
    sampled = device and device.processes.get(pid)
    return TracedContext(
        pid=pid,
        rank=int(note["rank"]) if str(note["rank"]).isdecimal() else None,
        gpu=device.target.gpu.index if device else None,
        bytes=sampled.first_steady or sampled.memory.peak if sampled else None,
        file=source.file,
        line=source.line,
        code=source.code,
        in_a_worker=any(one.file.endswith("data/_utils/worker.py") for one in stack),
    )
