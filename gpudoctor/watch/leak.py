"""Whether a process's memory is growing steadily. No I/O and no clock."""

from bisect import bisect_left
from dataclasses import replace
from itertools import pairwise, product

from gpudoctor.model.trace import Census, HeldLine
from gpudoctor.model.watch import Growth, ProcessUse
from gpudoctor.text.units import MIB
from gpudoctor.watch.stats import DeviceStats

_SHORTEST, _PARTS = 10.0, 5
_LEAST_GROWTH, _LEAST_SHARE = 256 * MIB, 0.01
_WINDOWS = (0.85, 0.75, 0.6, 0.5, 0.4, 0.2)  # of the process's life; what comes before is warm-up
_STRAIGHT = 0.025  # of the growth. A square root bends by more over its last two fifths
_DYING = 5.0  # seconds that a job takes to fail, once the card is full
Series = list[tuple[float, int]]


def growth_of(device: DeviceStats, pid: int) -> Growth | None:
    samples = [one for one in list(device.history) if pid in one.held]
    if not samples:
        return None
    top = max(samples, key=lambda one: one.held[pid])
    is_full = top.memory is not None and top.memory.nearly_full
    has_ended = device.latest is None or pid not in device.latest.held
    if has_ended and (is_full or samples[-1].time - top.time < _DYING):
        samples = [one for one in samples if one.time <= top.time]
    series, memory = [(one.time, one.held[pid]) for one in samples], samples[-1].memory
    least = max(_LEAST_GROWTH, _LEAST_SHARE * memory.total if memory else 0)
    for share, find in product(_WINDOWS, (_steady_rate, _straight_rate)):
        seconds = share * (series[-1][0] - series[0][0])
        rate = find(series, seconds, share) if seconds >= _SHORTEST else 0
        if rate * seconds >= least:
            name, free = device.processes[pid].client.name, memory.free if memory else None
            return Growth(pid, name, device.target.gpu.index, rate, round(seconds, 1), free)
    return None


def _steady_rate(series: Series, seconds: float, share: float) -> float:
    """In bytes a second over the last `seconds`, or 0."""
    start = series[-1][0] - seconds
    cuts = [bisect_left(series, (start + n * seconds / _PARTS, 0)) for n in range(_PARTS)]
    parts = [[size for _, size in series[a:b]] for a, b in pairwise([*cuts, len(series)])]
    if not all(parts):
        return 0
    # A sawtooth's rising edge is steady too, but comes no higher than the tooth before.
    if max((size for _, size in series[: cuts[0]]), default=0) > max(parts[1]):
        return 0
    for edge in (min, max):
        steps = [after - before for before, after in pairwise(map(edge, parts))]
        if min(steps) <= 0.4 * sum(steps) / len(steps):
            return 0
    means = [sum(part) / len(part) for part in parts]
    if means[-1] - means[-2] < 0.75 * (means[1] - means[0]):
        return 0
    rate = (means[-1] - means[0]) / (seconds * (_PARTS - 1) / _PARTS)
    # Over a short stretch, a curve that is levelling off looks straight.
    before = series[cuts[0]][1] - series[bisect_left(series, (start - seconds, 0))][1]
    return 0 if share < 0.7 and before > 1.1 * rate * seconds else rate


def _straight_rate(series: Series, seconds: float, share: float) -> float:
    """For the allocator's coarse steps, and after a long warm-up: the new highs lie on a line."""
    highs = series[:1]
    for sample in series:
        if sample[1] > highs[-1][1]:
            highs.append(sample)
    highs = [one for one in highs if one[0] >= series[-1][0] - seconds]
    if len(highs) < 4 or share < 0.4 or series[-1][1] < highs[-1][1]:
        return 0
    (began, first), (ended, last) = highs[0], highs[-1]
    rate = (last - first) / max(ended - began, _SHORTEST)
    astray = max(abs(size - first - rate * (time - began)) for time, size in highs)
    has_stopped = series[-1][0] - ended > 2 * (ended - began) / len(highs)
    return 0 if has_stopped or astray > _STRAIGHT * (last - first) else rate


def growing_line(censuses: list[Census]) -> HeldLine | None:
    """The line that held more at each of three censuses, with what it has gained."""
    held = [{line.place: line for line in one.lines or []} for one in censuses]
    if len(held) < 3:
        return None
    found, nothing = [], HeldLine("", 0)
    for place, last in held[-1].items():
        first, middle = held[0].get(place, nothing), held[1].get(place, nothing)
        if first.bytes < middle.bytes < last.bytes:
            found.append(
                replace(last, bytes=last.bytes - first.bytes, tensors=last.tensors - first.tensors)
            )
    return max(found, key=lambda line: line.bytes, default=None)


def traced_growth(use: ProcessUse, steps: list[Census], failure: Census) -> Growth | None:
    """What stayed behind after each step of a job that ran out of memory, however soon."""
    if len(steps) < 3 or failure.after_step is None:
        return None
    leaked = failure.after_step - steps[-1].memory.fixed - steps[0].memory.activations
    # Batches that get longer leave larger tensors behind, but no more of them.
    piles_up = (line := growing_line(steps)) is not None and line.tensors > 1
    if leaked < _LEAST_GROWTH or not (piles_up or leaked > failure.memory.activations / 2):
        return None
    seconds = failure.time - steps[0].time
    return Growth(use.pid, use.name, use.gpu, leaked / seconds, round(seconds, 3), free=0)
