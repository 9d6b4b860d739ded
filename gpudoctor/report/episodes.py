"""A history as JSON, or for people: a table of the GPUs, and then the episodes of each part."""

import json
from collections import defaultdict
from typing import NamedTuple

from gpudoctor.diagnosis.history.episodes import repeats
from gpudoctor.model.codec import encode
from gpudoctor.model.history import Episode, KnownGpu
from gpudoctor.model.standing import GpuRecord
from gpudoctor.text.terminal import columns, paragraphs, wrap

_SHORT_UUID = len("GPU-01234567")  # enough for --clear
_OF_AN_EPISODE = ("part", "host", "date", "fault", "summary", "is_error", "cleared")


class Kept(NamedTuple):
    gpus: list[KnownGpu]
    episodes: list[Episode]
    records: list[GpuRecord]


def history_json(kept: Kept) -> str:
    records, gpus = {one.uuid: one for one in kept.records}, []
    for gpu in kept.gpus:
        own = [one for one in kept.episodes if one.part == gpu.uuid]
        counted = {
            "episodes": sum(one.counts for one in own),
            "repeat_offender": bool(repeats(own)),
        }
        gpus.append(encode(gpu) | counted | encode(records.get(gpu.uuid, GpuRecord(gpu.uuid))))
    episodes = [{name: getattr(one, name) for name in _OF_AN_EPISODE} for one in kept.episodes]
    return json.dumps({"schema_version": 1, "gpus": gpus, "episodes": episodes}, indent=2) + "\n"


def render_history(kept: Kept) -> str:
    gpus, episodes, records = kept
    several_hosts = len({gpu.host for gpu in gpus}) > 1
    names = {gpu.uuid: f"GPU {gpu.index} ({gpu.pci}, {gpu.uuid})" for gpu in gpus if gpu.pci}
    by_part = defaultdict(list)
    order = {gpu.uuid: number for number, gpu in enumerate(gpus)}
    for one in sorted(episodes, key=lambda one: order.get(one.part, len(gpus))):
        name = names.get(one.part, one.part)
        by_part[f"{name} on {one.host}" if several_hosts else name].append(one)
    blocks = [_table(gpus, episodes, several_hosts)] if gpus else []
    blocks += ([*wrap(part), *_lines(own)] for part, own in by_part.items())
    for record in records:
        for failed in record.failed:
            name = names.get(record.uuid, record.uuid)
            blocks.append(wrap(f"{name}: {failed.fault} stands from a test at {failed.time}."))
    return paragraphs(blocks or [["Nothing is kept yet."]])


def _table(gpus: list[KnownGpu], episodes: list[Episode], several_hosts: bool) -> list[str]:
    rows = []
    for gpu in gpus:
        own = [one for one in episodes if one.part == gpu.uuid]
        place = "replaced" if gpu.index is None else str(gpu.index)
        place += f" on {gpu.host}" if several_hosts else ""
        count = f"{sum(one.counts for one in own)}{', repeat offender' if repeats(own) else ''}"
        name = (gpu.name or "").removeprefix("NVIDIA ")
        rows.append([place, name, gpu.uuid[:_SHORT_UUID], gpu.serial or "", count])
    return columns(rows, ["GPU", "Name", "UUID", "Serial", "Episodes"])


def _lines(episodes: list[Episode]) -> list[str]:
    lines = []
    for one in episodes:
        why_not_counted = "cleared" if one.cleared else "noted"
        remark = "" if one.counts else f" ({why_not_counted})"
        lines += wrap(f"{one.date}  {one.fault}{remark}: {one.summary}", "  ", "    ")
    return lines
