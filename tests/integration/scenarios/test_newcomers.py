"""A job that starts while a test has the card."""

import pytest

from tests.support.driving import GIB, MIB, wait_until

slow = pytest.mark.slow
HELD = "cuEventSynchronize"  # only the memory test calls it, between two slices
LEVELS = {
    "quick": (),
    "full": ("--level", "full"),
    "stress": ("--level", "stress", "--duration", 4),
}


def paused_with_the_card(machine, level):
    """A check that stands still in that level's own test of the memory."""
    machine.set(context_ms=1500)  # far longer than the real 200 ms, for a busy test machine
    lead = {"quick": None, "full": "cuMemHostAlloc", "stress": "cuMemcpyHtoDAsync_v2"}[level]
    machine.set(**{f"hang_{lead or HELD}": 1})
    process = machine.start("check", "--format", "json", *LEVELS[level])
    if lead:
        machine.wait_for_call(lead)
        earlier = len(machine.calls(HELD))
        machine.set(**{f"hang_{HELD}": 1, f"hang_{lead}": 0})
    machine.wait_for_call(HELD, earlier + 1 if lead else 1)
    return process


def resumed(machine, process):
    machine.set(**{f"hang_{HELD}": 0})
    return machine.finish(process)


@pytest.mark.parametrize(
    ("level", "code", "verdict"),
    [
        ("quick", 0, "healthy"),
        pytest.param("full", 3, "untested", marks=slow),
        pytest.param("stress", 3, "untested", marks=slow),
    ],
)
def test_it_gets_its_memory_and_raises_no_alarm(machine, level, code, verdict):
    process = paused_with_the_card(machine, level)
    machine.job(mib=14_000)
    run = resumed(machine, process)
    assert (run.code, run.verdict) == (code, verdict)
    assert set(run.faults.values()) <= {"info"}
    if level == "quick":
        assert run.gpu()["verified_bytes"] == 2 * MIB
        assert run.gaps["most of the memory"] == "a job has just started"


@slow
def test_so_does_one_whose_process_cannot_be_seen(machine):
    machine.container()
    process = paused_with_the_card(machine, "quick")
    machine.set(used=16 * MIB)
    wait_until(lambda: len(machine.calls("cuMemFree_v2")) > 2)  # after the copy's and the proof's
    machine.set(used=14 * GIB)
    run = resumed(machine, process)
    assert (run.code, run.gpu()["verified_bytes"]) == (0, 2 * MIB)


@slow
def test_memory_that_was_found_bad_stays_bad(machine):
    machine.set(corrupt_offset=4096, context_ms=1500, delay_cuEventSynchronize=100)
    process = machine.start("check", "--format", "json")
    machine.wait_for_call(HELD, 19)  # the first slices have been read back
    machine.job()
    assert machine.finish(process).faults["memory-corruption"] == "error"


@slow
def test_a_fall_in_free_memory_that_no_job_follows_costs_no_coverage(machine):
    process = paused_with_the_card(machine, "quick")
    machine.set(used=16 * MIB)
    wait_until(lambda: len(machine.calls("cuMemFree_v2")) > 2)
    run = resumed(machine, process)
    assert run.code == 0 and run.gpu()["verified_bytes"] > 14 * GIB


@slow
@pytest.mark.parametrize(
    ("call", "free", "verdict"),
    [("cuDevicePrimaryCtxRetain", GIB, "healthy"), ("cuMemGetInfo_v2", 0, "untested")],
)
def test_one_that_comes_just_before_the_test_is_no_fault(machine, call, free, verdict):
    neighbour = machine.job(monitor=True)
    machine.set(**{f"hang_{call}": 1})
    process = machine.start("check", "--format", "json")
    machine.wait_for_call(call)
    size = 15392 * MIB - free
    machine.set(used=size, compute=f"{neighbour.pid} {size}", **{f"hang_{call}": 0})
    run = machine.finish(process)
    assert (run.verdict, run.faults) == (verdict, {"gpu-occupied": "info"})
    assert run.gpu()["verified_bytes"] <= 2 * MIB
