"""The odd ones out, among nodes with the same model of GPU."""

from collections import defaultdict
from collections.abc import Iterator

from gpudoctor.catalog.figures import FIGURES, Figure
from gpudoctor.model.fleet import Node, Oddity
from gpudoctor.report.hosts import fold

_COMPARED = {"driver": "driver", "vbios": "VBIOS", "gpu_count": "GPU count"}
_HOTTER = 10  # degrees


def oddities(nodes: list[Node]) -> Iterator[Oddity]:
    alike = defaultdict(list)
    for node in nodes:
        if node.gpu_name:
            alike[node.gpu_name].append(node)
    for group in (group for group in alike.values() if len(group) > 2):
        for name, label in _COMPARED.items():
            hosts = defaultdict(list)
            for node in group:
                if value := getattr(node, name):
                    hosts[str(value)].append(node.host)
            usual = max(hosts, key=lambda value: len(hosts[value]), default="")
            if 2 * len(hosts.get(usual, ())) > sum(map(len, hosts.values())):
                yield from (
                    Oddity(fold(odd), label, value, usual)
                    for value, odd in hosts.items()
                    if value != usual
                )
        for name, figure in FIGURES.items():
            yield from _odd_figure(figure, _values(group, name))


def _values(group: list[Node], name: str) -> dict[str, float]:
    if name == "memory_rate":  # which the quick level has too
        return {node.host: node.memory_rate for node in group if node.memory_rate}
    if not FIGURES[name].unit:  # a count of errors is left out where it is zero
        return {node.host: node.figures.get(name, 0) for node in group if node.figures}
    return {node.host: node.figures[name] for node in group if name in node.figures}


def _odd_figure(figure: Figure, values: dict[str, float]) -> Iterator[Oddity]:
    if len(values) < 3:
        return
    median = sorted(values.values())[len(values) // 2]
    lowest = (figure.margin or 0) * median
    highest = {" C": median + _HOTTER, "": 10 * median}.get(figure.unit, float("inf"))
    if odd := {host: value for host, value in values.items() if not lowest <= value <= highest}:
        nearest = min(odd.values(), key=lambda value: abs(value - median))
        yield Oddity(fold(odd), figure.label, figure.text(nearest), figure.text(median))
