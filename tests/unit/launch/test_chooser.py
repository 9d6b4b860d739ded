import pickle

from hypothesis import given
from hypothesis import strategies as st

import gpudoctor
from gpudoctor import Candidate, Chooser


def choose(gpus, count):
    chooser = Chooser()
    return sorted(gpu.index for gpu in chooser.choose(sorted(gpus, key=chooser.rank), count))


def gpu(index, **facts):
    return Candidate(index, str(index), "Fake GPU", **facts)


def test_idle_comes_first_then_low_utilisation_then_free_memory():
    gpus = [
        gpu(0, busy=True, utilisation=90, free_bytes=9),
        gpu(1, busy=True, utilisation=10, free_bytes=1),
        gpu(2, busy=True, utilisation=10, free_bytes=5),
        gpu(3, degraded=True),
        gpu(4),
    ]
    assert [choose(gpus, count) for count in (1, 2, 3, 4)] == [[4], [3, 4], [2, 3, 4], [1, 2, 3, 4]]


@given(st.lists(st.integers(0, 3), min_size=2, max_size=10), st.data())
def test_a_group_stays_on_one_island_whenever_one_is_large_enough(islands, data):
    count = data.draw(st.integers(1, len(islands)))
    gpus = [
        gpu(n, distances={str(m): 0 if own == other else 60 for m, other in enumerate(islands)})
        for n, own in enumerate(islands)
    ]
    chosen = choose(gpus, count)
    assert len(set(chosen)) == count
    assert (len({islands[n] for n in chosen}) == 1) == (max(map(islands.count, islands)) >= count)


def test_the_error_survives_a_process_pool():
    error = pickle.loads(pickle.dumps(gpudoctor.NotEnoughGpusError("few", {"GPU 0": "busy"})))
    assert (str(error), error.reasons) == ("few\n  GPU 0: busy", {"GPU 0": "busy"})
