from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.model.gpu import Client
from gpudoctor.watch.stats import MOST_POINTS, MOST_PROCESSES, Sample, Stats
from tests.unit.watch.simulation import DEVICE, feed


@settings(max_examples=10)
@given(st.integers(0, 2999), st.integers(4000, 6999))
def test_thinning_keeps_every_separate_peak_at_its_own_time(first, second):
    stats, spikes = Stats([DEVICE]), {first: 9000, second: 5000}
    feed(stats, range(7000), size=lambda number: spikes.get(number, 1000))
    (device,) = stats.devices
    assert MOST_POINTS / 4 < len(device.history) <= MOST_POINTS
    assert {s.time: s.held[1] for s in device.history if s.held[1] > 1000} == {
        n / 5: size for n, size in spikes.items()
    }
    assert (device.use().peak_bytes, device.use().mean_bytes) == (9010, 1012)


def test_ended_workers_are_forgotten_and_the_rank_is_not():
    stats = Stats([DEVICE])
    feed(stats, range(0, 300_000, 300))
    uses = stats.devices[0].process_uses()
    assert len(uses) <= MOST_PROCESSES and uses[0].pid == 1 and uses[0].peak_bytes > 2000


def test_an_mps_server_is_no_part_of_the_job_and_its_clients_do_not_look_idle():
    (device,) = Stats([DEVICE]).devices
    for pid, name in ((1, "python"), (2, "nvidia-cuda-mps-server")):
        device.meet(Client(pid, "compute", None, "live", name), in_job=True)
    device.add(Sample(0, None, {1: 1 << 30, 2: 66 << 20}, 90, loads={2: 90}))
    assert [(use.pid, use.mean_utilisation) for use in device.process_uses()] == [(1, None)]
