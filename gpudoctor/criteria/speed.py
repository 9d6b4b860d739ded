"""Which measured speeds are too low. Collection measures these again; diagnosis reports them.

There is no table of models. A device is judged by what it says of itself, and by its siblings.
"""

from typing import NamedTuple

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got

# Bytes a second in each direction, after line coding.
_LANE_RATE = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
# The least share of its own rating, and of its siblings' median. ECC costs GDDR up to a quarter,
# and a copy from the other CPU socket's memory can lose half.
_FLOORS = {
    "memory": (0.6, 0.8),
    "to_device": (0.35, 0.45),
    "from_device": (0.35, 0.45),
    "tensor": (0.0, 0.7),
}


class Shortfall(NamedTuple):
    target: Target
    what: str
    measured: float
    baseline: float
    by_siblings: bool


def speeds(target: Target) -> dict[str, float]:
    """A small allocation runs from the cache, and a desktop or a job takes its share."""
    test, found = target.device.test, {}
    is_shared = test.displaced or (target.instance and target.instance.shares_memory)
    if test.plan != "sweep" or is_shared:
        return {}
    if march := got(test.march):
        sweep = got(test.memory) or march
        found["memory"] = max(march.read_rate, sweep.read_rate)
    if copies := got(test.host_copy):
        found |= {"to_device": copies.to_device, "from_device": copies.from_device}
    load, torch = got(test.load), got(test.tensor)
    if rate := (load and load.rate) or (torch and torch.rate):
        found["tensor"] = rate
    return found


def rating(target: Target, what: str) -> float | None:
    if target.instance or what == "tensor":
        return None
    if what == "memory":
        return got(target.gpu.rated_bandwidth)
    link = got(target.gpu.pcie_loaded)
    return _LANE_RATE.get(link.generation, 0) * link.width if link else None


def shortfalls(evidence: Evidence) -> list[Shortfall]:
    measured = {target: speeds(target) for target in evidence.targets}
    found = []
    for target, own in measured.items():
        for what, speed in own.items():
            siblings = sorted(
                others[what]
                for other, others in measured.items()
                if what in others and other != target and _are_alike(target, other, what)
            )
            rated, (of_rating, of_siblings) = rating(target, what), _FLOORS[what]
            median = siblings[len(siblings) // 2] if siblings else 0
            if rated and speed < of_rating * rated:
                found.append(Shortfall(target, what, speed, rated, by_siblings=False))
            elif median and speed < of_siblings * median:
                found.append(Shortfall(target, what, speed, median, by_siblings=True))
    return found


def _are_alike(one: Target, other: Target, what: str) -> bool:
    """The same model in a narrower slot is no sibling for copies."""
    return one.device.name == other.device.name and rating(one, what) == rating(other, what)
