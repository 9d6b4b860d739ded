"""A history for people: each GPU's episodes, and then the other parts'."""

from collections import defaultdict

from gpudoctor.diagnosis.history.episodes import repeats
from gpudoctor.model.history import Episode, KnownGpu
from gpudoctor.text.terminal import wrap
from gpudoctor.text.units import count_text


def render_history(gpus: list[KnownGpu], episodes: list[Episode]) -> str:
    several_hosts = len({gpu.host for gpu in gpus}) > 1
    blocks = []
    for gpu in gpus:
        own = [one for one in episodes if one.part == gpu.uuid]
        count = sum(one.counts for one in own)
        standing = (
            count_text(count, "episode")
            if count
            else "no episode that counts"
            if own
            else "no episode"
        )
        standing += ", repeat offender" if repeats(own) else ""
        place = "A GPU that was replaced" if gpu.index is None else f"GPU {gpu.index} ({gpu.pci})"
        place += f" on {gpu.host}" if several_hosts else ""
        facts = ", ".join(filter(None, (gpu.name, gpu.uuid, gpu.serial and f"serial {gpu.serial}")))
        blocks.append([*wrap(f"{place}: {standing}"), *wrap(facts, "  "), *_rows(own)])
    uuids, others = {gpu.uuid for gpu in gpus}, defaultdict(list)
    for one in episodes:
        if one.part not in uuids:
            others[f"{one.part} on {one.host}" if several_hosts else one.part].append(one)
    blocks += ([*wrap(part), *_rows(own)] for part, own in others.items())
    return ("\n\n".join("\n".join(block) for block in blocks) or "Nothing is kept yet.") + "\n"


def _rows(episodes: list[Episode]) -> list[str]:
    lines = []
    for one in episodes:
        remark = " (cleared)" if one.cleared else "" if one.is_error else " (noted)"
        lines += wrap(f"{one.date}  {one.fault}{remark}: {one.summary}", "  ", "    ")
    return lines
