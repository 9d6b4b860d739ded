"""A watched run's figures, as rows and sentences that any format can use."""

from gpudoctor.model.watch import GpuUse, ProcessUse, Watched
from gpudoctor.text.units import MIB, size_text

_FIGURES = ["Peak MiB", "Mean MiB", "Peak %", "Mean %"]
_MOST_ROWS = 32
Table = tuple[list[str], list[list[str]]]


def mib(size: int | None) -> str:
    return "?" if size is None else f"{size / MIB:,.0f}"


def per_cent(load: float | None) -> str:
    return "?" if load is None else f"{load:.0f}%"


def _figures(use: GpuUse | ProcessUse) -> list[str]:
    loads = (per_cent(load).rstrip("%") for load in (use.peak_utilisation, use.mean_utilisation))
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
    ]
    return [table for table in found if table[1]]


def sentences(watched: Watched) -> list[str]:
    found = [] if watched.exit_code is None else [f"The command exited with {watched.exit_code}."]
    for use in watched.gpus:
        if use.index == watched.limiting_gpu and use.total_bytes and len(watched.gpus) > 1:
            room = size_text(use.total_bytes - (use.peak_bytes or 0))
            found.append(f"GPU {use.index} limits the job: at its peak, {room} was left.")
            break
    return found + list(map(str, watched.contexts[:_MOST_ROWS]))


def _rank(use: ProcessUse) -> str:
    if use.rank is not None:
        return str(use.rank)
    return "" if use.in_job else "other"
