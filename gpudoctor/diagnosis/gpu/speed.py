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
    """The speeds that can be judged, which takes a whole card with nobody else on it."""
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


def rating(evidence: Evidence, target: Target, what: str) -> float | None:
    if target.instance or what == "tensor":
        return None
    if what == "memory":
        return got(target.gpu.rated_bandwidth)
    link = got(target.gpu.pcie_loaded)
    if link is None or evidence.driver.confidential != "off":  # which encrypts every copy
        return None
    own = _LANE_RATE.get(link.generation, 0) * link.width
    return min(own, _path_rate(evidence, target) or own)


def _path_rate(evidence: Evidence, target: Target) -> float | None:
    cards = got(evidence.host.pci) or []
    return next((card.path_rate for card in cards if card.address == target.gpu.pci), None)


def shortfalls(evidence: Evidence) -> list[Shortfall]:
    measured = {target: speeds(target) for target in evidence.targets}
    found = []
    for target, own in measured.items():
        for what, speed in own.items():
            rated, (of_rating, of_siblings) = rating(evidence, target, what), _FLOORS[what]
            # The same model in a narrower slot is no sibling for copies.
            siblings = sorted(
                others[what]
                for other, others in measured.items()
                if what in others and other != target and other.device.name == target.device.name
                if rating(evidence, other, what) == rated
            )
            median = siblings[len(siblings) // 2] if siblings else 0
            is_a_copy = what in ("to_device", "from_device")
            if is_a_copy and _may_hide_a_bottleneck(evidence, target, bool(siblings)):
                rated = None
            if rated and speed < of_rating * rated:
                found.append(Shortfall(target, what, speed, rated, by_siblings=False))
            elif median and speed < of_siblings * median:
                found.append(Shortfall(target, what, speed, median, by_siblings=True))
    return found


def _may_hide_a_bottleneck(evidence: Evidence, target: Target, has_siblings: bool) -> bool:
    """Whether the path to the host is too uncertain to rate copies by. Siblings then decide."""
    if _path_rate(evidence, target) is None:
        return has_siblings or evidence.host.virtual
    return has_siblings and evidence.host.virtual  # a hypervisor may make the bridges up
