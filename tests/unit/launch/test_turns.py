import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.launch.turns import kept_for_others
from gpudoctor.system import rank_env
from gpudoctor.system.waiters import Waiter
from gpudoctor.text.units import ordinal_text

DEVICES = st.frozensets(st.sampled_from("abcdefgh"), min_size=1)


def queue(*requests):
    return [Waiter((n, ""), n, count, 0, frozenset(on)) for n, (count, on) in enumerate(requests)]


def test_a_waiter_keeps_all_that_could_serve_it_until_enough_are_idle():
    assert set(kept_for_others(queue((3, "abcd")), "ab", [])) == set("abcd")
    assert set(kept_for_others(queue((3, "abcd")), "abcd", [])) == set("abc")
    kept = kept_for_others(queue((1, "abcd"), (2, "cd")), "abcd", [])
    assert {uuid: waiter.pid for uuid, waiter in kept.items()} == {"a": 0, "c": 1, "d": 1}


def test_a_job_is_not_held_up_by_one_that_waits_for_it():
    assert kept_for_others(queue((4, "abcd")), "bcd", "a") == {}
    assert set(kept_for_others(queue((3, "abcd")), "bc", "a")) == set("bcd")


@given(st.lists(st.tuples(st.integers(1, 8), DEVICES), min_size=1, max_size=6), DEVICES)
def test_what_a_later_request_may_take_never_delays_the_first(requests, idle):
    first, *_ = ahead = queue(*requests)
    kept = idle & kept_for_others(ahead, sorted(idle), []).keys()
    if len(first.uuids) >= first.wanted:
        assert len(kept & first.uuids) >= min(first.wanted, len(idle & first.uuids))


def test_ordinals():
    places = " ".join(map(ordinal_text, (1, 2, 3, 4, 11, 12, 21, 113)))
    assert places == "1st 2nd 3rd 4th 11th 12th 21st 113th"


@pytest.mark.parametrize(("node", "tasks"), [(0, 4), (1, 4), (2, 3), (3, None)])
def test_slurms_tasks_on_this_node(monkeypatch, node, tasks):
    given = {"LOCALID": 0, "NODEID": node, "STEP_NUM_TASKS": 11, "STEP_TASKS_PER_NODE": "4(x2),3"}
    monkeypatch.setattr("os.environ", {f"SLURM_{name}": str(one) for name, one in given.items()})
    assert rank_env.ranks_on_this_node() == tasks
