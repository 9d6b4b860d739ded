"""What the check makes of each unit's records. tests/gpu runs the kernels themselves."""

import pytest

from tests.support.scenario import fires, spares

slow = pytest.mark.slow


def names(run):
    units = run.report["evidence"]["gpus"][0]["test"]["compute"]["units"]
    return [unit["name"] for unit in units if unit["reached"]]


@fires("compute-mismatch")
def test_the_unit_and_the_multiprocessor_are_named(machine):
    machine.set(wrong_unit="tensor_bf16")
    run = machine.check()
    found = run.finding("compute-mismatch")
    assert found["summary"] == "Wrong answers came from the bf16 tensor cores of SM 5."
    assert found["facts"] == {"unit": "tensor-bf16", "multiprocessor": 5}
    assert (found["confidence"], run.gpu()["checks"]["compute"]) == ("confirmed", "failed")
    return run


@slow
@fires("compute-mismatch")
@pytest.mark.parametrize(
    ("unit", "place", "facts"),
    [
        ("registers", "the registers of SM 5", {"multiprocessor": 5}),
        ("tma", "the tensor memory accelerator of SM 5", {"multiprocessor": 5}),
        ("l2", "the L2 cache", {}),
    ],
)
def test_a_unit_that_holds_or_moves_data_is_named(machine, unit, place, facts):
    machine.set(wrong_unit=unit)
    run = machine.check()
    found = run.finding("compute-mismatch")
    assert found["summary"] == f"Wrong answers came from {place}."
    assert found["facts"] == {"unit": unit, **facts}
    return run


@slow
@pytest.mark.parametrize(
    "settings", [{"clusters": 0}, {"clustered_multiprocessors": 6}, {"l2_size": 0}]
)
def test_a_chip_that_is_shaped_unlike_ours_raises_no_alarm(machine, settings):
    machine.set(**settings)
    run = machine.check("--strict")
    assert (run.code, run.gpu()["checks"]["compute"]) == (0, "passed")
    assert "tma" in names(run)


@slow
@fires("compute-mismatch")
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"wrong_everywhere": "shuffle"}, "the warp shuffles of SMs 0, 1, 2,"),
        ({"skip_kernel": "units"}, "left no answer at all"),
    ],
)
def test_agreement_alone_does_not_pass(machine, fault, words):
    machine.set(**fault)
    run = machine.check()
    assert words in run.says("compute-mismatch")
    return run


@slow
@fires("compute-mismatch", "warning")
def test_an_answer_that_is_wrong_only_once_drains_no_node(machine):
    machine.set(wrong_once="fma_fp64")
    run = machine.check("--lenient")
    assert "--level stress" in run.says("compute-mismatch")
    return run


@slow
@fires("underperforming", "warning")
def test_a_slow_multiprocessor(machine):
    machine.set(slow_unit="tensor_int8")
    run = machine.check()
    assert "the int8 tensor cores of SM 5 takes up to 2.0 times" in run.says("underperforming")
    return run


@slow
@spares("underperforming")
@pytest.mark.parametrize(
    "settings",
    [
        {"slow_once": "tensor_int8"},
        {"slow_unit": "tensor_int8", "display": 1},
        {"slow_unit": "atomic"},
        {"slow_unit": "tma"},
        {"slow_unit": "l2"},
    ],
)
def test_time_that_is_not_the_multiprocessors_fault(machine, settings):
    machine.set(**settings)


@slow
@spares("underperforming", gpu_occupied="info")
def test_beside_a_job_no_multiprocessor_is_slow(machine):
    machine.set(slow_unit="tensor_int8")
    machine.job()
    return machine.check("--include-busy")


@slow
@spares("compute-mismatch", "cuda-failed")
@pytest.mark.parametrize(
    ("settings", "gap", "why"),
    [
        ({"refuses_ptx": "tf32.tf32"}, "tf32 tensor cores", "could not compile"),
        ({"capability": 89, "cuda": 12020}, "fp8 tensor cores", "a driver for CUDA 12.4"),
        ({"refuses_ptx": "cp.async.bulk"}, "tensor memory accelerator", "could not compile"),
        ({"refuses_ptx": "%held"}, "registers", "could not compile"),
        ({"registers": 128}, "registers", "did not keep the pattern in them"),
        ({"spilled": 8}, "registers", "did not keep the pattern in them"),
    ],
)
def test_a_kernel_that_the_driver_cannot_compile_is_only_not_checked(machine, settings, gap, why):
    machine.set(**settings)
    run = machine.check()
    assert why in run.gaps[gap]
    assert {"tensor-bf16", "atomic"} <= set(names(run))
    return run


@slow
@spares("compute-mismatch")
@pytest.mark.parametrize(
    ("capability", "name", "count"), [(52, "GTX 980", 0), (75, "GeForce GTX 1660", 10)]
)
def test_what_a_chip_lacks_is_not_missed(machine, capability, name, count):
    machine.set(capability=capability, name=name)
    run = machine.check()
    assert (len(names(run)), run.gpu()["checks"]["compute"]) == (count, "passed")
    assert not any("tensor" in gap for gap in run.gaps)
    return run


@slow
def test_a_driver_that_cannot_compile_without_a_context_loses_no_unit(machine):
    everything = names(machine.check())
    machine.set(fail_cuLibraryLoadData=801)
    run = machine.check("--strict")
    assert (run.code, names(run)) == (0, everything)


@slow
def test_among_several_gpus_none_waits_for_a_library(machine):
    machine.gpus(2)
    machine.set(hang_cuLibraryLoadData=1)
    assert machine.check("--no-nccl").verdict == "healthy"


@slow
def test_the_table_says_what_was_proved(machine):
    assert (
        "Proved on every SM: tensor cores (bf16, fp16, tf32, int8, fp8, fp64), fp32, fp64, fp16, "
        "integer, special functions, shared memory, shuffles, atomics, registers, TMA and L2 cache."
    ) in machine.run("check").text
    machine.set(wrong_unit="shared")
    assert "Proved" not in machine.run("check").text
