import math
import random

import pytest

from gpudoctor.model.gpu import Client, Memory
from gpudoctor.watch.leak import growth_of
from gpudoctor.watch.stats import DeviceStats, Sample
from tests.support.driving import GIB
from tests.unit.watch.simulation import DEVICE


def rates(gibibytes, seconds):
    """What is found each five seconds, in GiB a second."""
    device, chance, found = DeviceStats(DEVICE), random.Random(0), []
    device.meet(Client(1, "compute", None, "live"), True)
    for tick in range(5 * seconds):
        size = round(gibibytes(time := (tick + chance.random() / 2) / 5) * GIB)
        device.add(Sample(time, Memory(80 * GIB, size, 80 * GIB - size, 0), {1: size}))
        if tick % 25 == 24:
            growth = growth_of(device, 1)
            found.append(growth and growth.rate / GIB)
    return found


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: 5 + t / 10,
        lambda t: 5 + t // 10,  # as the caching allocator grows
        lambda t: min(t, 4) * 5 + t / 10,  # after warm-up
        lambda t: 10 + max(0, t - 200) / 10,  # it begins late
        lambda t: 5 + t / 10 + t % 4,  # under a sawtooth
    ],
)
def test_a_leak_has_its_rate(curve):
    assert rates(curve, 400)[-1] == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: min(t, 6) * 10,
        lambda t: 60 * (1 - math.exp(-t / 15)),
        lambda t: 8 * math.log(1 + t),
        lambda t: 3 * math.sqrt(t),
        lambda t: 10 + t % 7 * 5,
        lambda t: 10 + 30 * (t > 100),  # validation
        lambda t: 10 + t / 1000,
    ],
)
def test_what_is_never_a_leak(curve):
    assert not any(rates(curve, 300))


def test_a_long_epoch_is_no_leak_once_the_first_has_ended():
    assert not any(rates(lambda t: 10 + t % 60, 400)[12:])


def short_run(chance):
    """Start-up, then 24 s of a leak that the allocator takes in steps, and then the job's end."""
    device, time = DeviceStats(DEVICE), 0.0
    device.meet(Client(1, "compute", None, "live"), True)
    start, model = chance.uniform(0.5, 12), chance.uniform(0, 8)
    step, ending = chance.choice([2, 20, 64, 128, 256]) / 1024, chance.uniform(0, 3)
    while (time := time + chance.uniform(0.2, 0.3)) < start + 24 + ending:
        leaked = 3.7 / 60 * min(max(0, time - start), 24) // step * step
        size = round((0.5 + model * min(1, time / start) ** 4 + leaked) * GIB)
        device.add(Sample(time, Memory(80 * GIB, size, 80 * GIB - size, 0), {1: size}))
    device.add(Sample(time, Memory(80 * GIB, 0, 80 * GIB, 0), {}))
    return growth_of(device, 1), (start, model, step, ending)


def test_a_short_steady_leak_is_found_every_time():
    runs = [short_run(random.Random(seed)) for seed in range(300)]
    assert [shape for growth, shape in runs if growth is None] == []
    assert all(growth.rate == pytest.approx(3.7 / 60 * GIB, rel=0.3) for growth, _ in runs)
