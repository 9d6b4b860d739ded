"""What the censuses from inside a job come to, beside the driver's samples."""

import linecache
import os
import textwrap
from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from gpudoctor.model.trace import Census, HeldLine, MemorySplit, SourceLine
from gpudoctor.model.watch import ProcessUse, WatchEvidence
from gpudoctor.watch.leak import growing_line, traced_growth
from gpudoctor.watch.stats import DeviceStats, Stats

_MOST_LINES, _LONGEST_CODE = 5, 100
Line = TypeVar("Line", bound=SourceLine)


def add_censuses(
    watch: WatchEvidence, stats: Stats, censuses: list[Census], has_failed: bool
) -> None:
    groups = defaultdict(list)
    for census in sorted(censuses, key=lambda one: one.time):
        if device := stats.by_uuid(census.uuid):
            groups[census.pid, device].append(census)
    for (pid, device), taken in groups.items():
        failure = next((one for one in taken if one.shortage and has_failed), None)
        use = _use_of(watch, device, pid)
        memory = failure.memory if failure else _at_the_peak(taken)
        use.memory = replace(memory, outside=_outside(taken[-1], device, stats.began))
        # In a census from before the model was complete, its weights count as other tensors.
        complete = (one for one in taken if one.memory.weights >= memory.weights)
        fullest = failure or max(complete, key=lambda one: sum(x.bytes for x in one.lines or []))
        use.lines = [with_code(line) for line in (fullest.lines or [])[:_MOST_LINES]]
        if failure and failure.shortage:
            use.ran_out = True
            if watch.shortage is None or failure.time < watch.shortage.time:
                shortage = replace(failure.shortage, at=with_code(failure.shortage.at))
                watch.shortage = replace(
                    failure, memory=use.memory, lines=use.lines, shortage=shortage
                )
        _add_the_leak(watch, use, taken, failure)
    if any(one.lines is None for one in censuses):
        watch.unsplit.append("no lines, as the job records its own memory history")


def with_code(line: Line) -> Line:
    """With its text, and with a path that is relative if it is below the working directory."""
    code = linecache.getline(line.file, line.line) if os.path.isfile(line.file) else ""
    shown = replace(line, code=textwrap.shorten(code, _LONGEST_CODE, placeholder=" ..."))
    shown.file = line.file.removeprefix(f"{os.getcwd()}/")
    if isinstance(shown, HeldLine) and shown.caller:
        shown.caller = with_code(shown.caller)
    return shown


def _use_of(watch: WatchEvidence, device: DeviceStats, pid: int) -> ProcessUse:
    uuid, uses = device.target.device.uuid, watch.figures.processes
    if (use := next((one for one in uses if (one.pid, one.uuid) == (pid, uuid)), None)) is None:
        # In a container the driver may not list it.
        uses.append(use := ProcessUse(pid, None, None, device.target.gpu.index, uuid, in_job=True))
    return use


def _outside(last: Census, device: DeviceStats, began: float) -> int | None:
    """The driver's figure less torch's. It takes a sample from after the job's last census."""
    sampled = device.processes.get(last.pid)
    if sampled is None or last.moment not in ("failure", "end"):
        return None
    later = [size for time, size in sampled.last if began + time > last.time]
    if not later:
        return None
    reserved = last.memory.fixed + last.memory.activations + last.memory.cached
    # NCCL's buffers may be gone by the end, and the samples may have missed a short peak.
    outside = max(max(later) - reserved, (sampled.memory.peak or 0) - last.peak_reserved)
    return outside if outside > 0 else None


def _at_the_peak(taken: list[Census]) -> MemorySplit:
    """Gradients exist only for part of a step, so the activations are what the peak had besides."""
    steps = [one for one in taken if one.moment == "step"]
    memory = max(steps or taken, key=lambda one: one.memory.fixed).memory
    peak = max(taken[-1].peak, memory.fixed)
    cached = max(0, taken[-1].peak_reserved - peak)
    return replace(memory, activations=peak - memory.fixed, cached=cached)


def _add_the_leak(
    watch: WatchEvidence, use: ProcessUse, taken: list[Census], failure: Census | None
) -> None:
    steps, ticks = ([one for one in taken if one.moment == kind] for kind in ("step", "tick"))
    growth = next((one for one in watch.growth if (one.pid, one.gpu) == (use.pid, use.gpu)), None)
    if failure and (exact := traced_growth(use, steps, failure)):
        watch.growth = [exact, *(one for one in watch.growth if one is not growth)]
        growth = exact
    if growth and (line := growing_line(steps) or growing_line(ticks)):
        growth.line = with_code(line)
