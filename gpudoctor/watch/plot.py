"""Memory over time: a panel for each device, stacked by process. Below, the traced split."""

import io
from collections import Counter

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gpudoctor.model.trace import KINDS, MemorySplit
from gpudoctor.model.watch import Watched
from gpudoctor.report.watched import splits
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import GIB
from gpudoctor.watch.stats import DeviceStats, Stats

_MOST_BANDS = 9
_UNITS = (("hours", 3600), ("minutes", 60))
_REST = "#c8c8c8"


def draw(stats: Stats, figures: Watched, kind: str) -> bytes:
    devices = [device for device in stats.devices if device.history]
    peaks: Counter[int] = Counter()
    names = {}
    for device in devices:
        for pid, process in device.processes.items():
            peaks[pid] += process.memory.peak or 0
            rank = "" if process.client.rank is None else f"rank {process.client.rank}: "
            names[pid] = f"{rank}{process.client.name or 'PID'} {pid}"
    # A process has one colour on every GPU, so that a stray one stands out.
    palette = [colormaps["tab10"](n) for n in range(10) if n != 7]  # the eighth is grey
    colours = dict(
        zip(sorted(pid for pid, _ in peaks.most_common(_MOST_BANDS)), palette, strict=False)
    )
    bars, height = splits(figures), 1 + 1.7 * max(1, len(devices))
    below = 1.2 + 0.3 * len(bars) if bars else 0
    whole = Figure(figsize=(9, height + below), layout="constrained")
    grid = whole.add_gridspec(2, height_ratios=[height, below]) if bars else whole.add_gridspec()
    figure = whole.add_subfigure(grid[0])
    if bars:
        _split(whole.add_subfigure(grid[1]).subplots(), bars)
    panels = figure.subplots(max(1, len(devices)), sharex=True, squeeze=False)[:, 0]
    longest = max((device.history[-1].time for device in devices), default=0)
    unit, length = next((one for one in _UNITS if longest >= 5 * one[1]), ("seconds", 1))
    for device, panel in zip(devices, panels, strict=False):
        _panel(panel, device, colours, length)
    panels[-1].set_xlabel(unit if devices else "No GPU was sampled")
    handles = [Patch(color=colour, label=_plain(names[pid])) for pid, colour in colours.items()]
    figure.legend(
        handles=[*handles, Patch(color=_REST, label="other")],
        loc="outside right upper",
        frameon=False,
    )
    picture = io.BytesIO()
    whole.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()


def _panel(
    panel: Axes,
    device: DeviceStats,
    colours: dict[int, tuple[float, float, float, float]],
    length: int,
) -> None:
    history, use = device.history, device.use()
    pids = sorted(
        colours.keys() & device.processes, key=lambda p: -(device.processes[p].memory.peak or 0)
    )
    bands = [[sample.held.get(pid, 0) / GIB for sample in history] for pid in pids]
    rest = [max(0, one.used - sum(one.held.get(pid, 0) for pid in pids)) / GIB for one in history]
    times = [sample.time / length for sample in history]
    panel.stackplot(
        times, *bands, rest, colors=[*map(colours.get, pids), _REST], linewidth=0, step="post"
    )
    of_total = f" of {use.total_bytes / GIB:.1f}" if use.total_bytes else ""
    heading = (
        f"{device.target.label}, {use.name}: peak {(use.peak_bytes or 0) / GIB:.1f}{of_total} GiB"
    )
    panel.set_title(_plain(heading), loc="left", fontsize=10)
    panel.set_ylabel("GiB")
    panel.set_ylim(0, use.total_bytes / GIB if use.total_bytes else None)
    panel.margins(x=0)
    panel.spines[["top", "right"]].set_visible(False)


def _split(panel: Axes, bars: list[tuple[str, MemorySplit]]) -> None:
    names, left = [_plain(name) for name, _ in bars], [0.0] * len(bars)
    for number, (kind, words) in enumerate(KINDS.items()):
        sizes = [(getattr(memory, kind) or 0) / GIB for _, memory in bars]
        panel.barh(range(len(bars)), sizes, left=left, label=words, color=colormaps["Set2"](number))
        left = [start + size for start, size in zip(left, sizes, strict=True)]
    panel.set_yticks(range(len(bars)), names)
    panel.invert_yaxis()
    panel.set_xlabel("GiB")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)


def _plain(text: str) -> str:
    return escape_control(text).replace(
        "$", r"\$"
    )  # between two, matplotlib would read mathematics
