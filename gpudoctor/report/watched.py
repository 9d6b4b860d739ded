"""A watched run's figures, as rows and sentences that any format can use."""

from dataclasses import astuple

from gpudoctor.model.gpu import DATA_WORKER
from gpudoctor.model.trace import MemorySplit
from gpudoctor.model.watch import GpuUse, ProcessUse, Watched
from gpudoctor.text.units import GIB, MIB, size_text

_FIGURES = ["Peak MiB", "Mean MiB", "Peak load", "Mean load"]
_MOST_ROWS, _MOST_SPLITS, _MOST_LINES = 32, 8, 3
SHORT_KINDS = ["Weights", "Grads", "Optimizer", "Buckets", "Activations", "Cached", "Outside"]
Table = tuple[list[str], list[list[str]]]


def mib(size: int | None) -> str:
    return "?" if size is None else f"{size / MIB:,.0f}"


def per_cent(load: float | None) -> str:
    return "?" if load is None else f"{load:.0f}%"


def _figures(use: GpuUse | ProcessUse) -> list[str]:
    loads = map(per_cent, (use.peak_utilisation, use.mean_utilisation))
    return [mib(use.peak_bytes), mib(use.mean_bytes), *loads]


def tables(watched: Watched) -> list[Table]:
    gpus = [
        [
            f"{use.index} MIG" if (use.uuid or "").startswith("MIG-") else str(use.index),
            mib(use.total_bytes),
            *_figures(use),
        ]
        for use in watched.gpus
    ]
    largest = sorted(watched.processes, key=lambda use: -use.peak_bytes)[:_MOST_ROWS]
    processes = [
        [f"{use.pid} {use.name or '?'}", _rank(use), str(use.gpu), *_figures(use)]
        for use in watched.processes
        if use in largest
    ]
    found = [
        (["GPU", "Of MiB", *_FIGURES], gpus),
        (["Process", "Rank", "GPU", *_FIGURES], processes),
        split_table(watched),
    ]
    return [table for table in found if table[1]]


def splits(watched: Watched, most: int = _MOST_SPLITS) -> list[tuple[str, MemorySplit]]:
    """Those that ran out of memory and then the largest, each with a name."""
    uses = [use for use in watched.processes if use.memory and any(astuple(use.memory)[:5])]
    chosen = sorted(uses, key=lambda use: (not use.ran_out, -use.peak_bytes))[:most]
    names = [_who(use) for use in uses]
    return [
        (f"{name}, GPU {use.gpu}" if names.count(name) > 1 else name, use.memory)
        for name, use in zip(names, uses, strict=True)
        if use.memory and use in chosen
    ]


def split_table(watched: Watched, most: int = _MOST_SPLITS) -> Table:
    rows = [
        [name, *("?" if size is None else f"{size / GIB:.2f}" for size in astuple(memory))]
        for name, memory in splits(watched, most)
    ]
    return ["GiB", *SHORT_KINDS], rows


def _who(use: ProcessUse) -> str:
    return f"PID {use.pid}" if use.rank is None else f"rank {use.rank}"


def largest_lines(watched: Watched) -> list[str]:
    """Of the process whose lines hold the most."""
    use = max(watched.processes, key=lambda use: sum(one.bytes for one in use.lines), default=None)
    lines = (
        [one for one in use.lines if one.bytes >= max(MIB, use.lines[0].bytes / 20)][:_MOST_LINES]
        if use
        else []
    )
    return [one.sentence for one in lines]


def sentences(watched: Watched) -> list[str]:
    found = [] if watched.exit_code is None else [f"The command exited with {watched.exit_code}."]
    for use in watched.gpus:
        if use.index == watched.limiting_gpu and use.total_bytes and len(watched.gpus) > 1:
            room = size_text(use.total_bytes - (use.peak_bytes or 0))
            found.append(f"GPU {use.index} limits the job: at its peak, {room} was left.")
            break
    return [*found, watched.nan_loss] if watched.nan_loss else found


def _rank(use: ProcessUse) -> str:
    if use.name == DATA_WORKER:
        return "worker"
    if use.rank is not None:
        return str(use.rank)
    return "" if use.in_job else "other"
