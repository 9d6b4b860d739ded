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
    ("capability", "name", "count"), [(52, "GTX 980", 0), (75, "GeForce GTX 1660", 8)]
)
def test_what_a_chip_lacks_is_not_missed(machine, capability, name, count):
    machine.set(capability=capability, name=name)
    run = machine.check()
    assert (len(names(run)), run.gpu()["checks"]["compute"]) == (count, "passed")
    assert not any("tensor" in gap for gap in run.gaps)
    return run


@slow
def test_the_table_says_what_was_proved(machine):
    assert (
        "Proved on every SM: tensor cores (bf16, fp16, tf32, int8, fp8, fp64), fp32, fp64, fp16, "
        "integer, special functions, shared memory, shuffles and atomics."
    ) in machine.run("check").text
    machine.set(wrong_unit="shared")
    assert "Proved" not in machine.run("check").text
