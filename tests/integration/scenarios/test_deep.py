import signal
import time

import pytest

from gpudoctor.diagnosis.gpu.active_tests import GPU_TESTS
from tests.support.driving import GIB
from tests.support.scenario import fires, spares
from tests.support.terminal import Terminal

slow = pytest.mark.slow
FULL, STRESS = ("--level", "full"), ("--level", "stress")


@slow
@spares("underperforming", "pcie-degraded", "nccl-p2p-broken")
def test_full_runs_everything_and_another_model_is_no_sibling(machine):
    machine.nccl(gpus=2)
    machine.torch()
    machine.set(1, name="Small", bus_width=1024, memory_rate=520, host_rate=11)
    machine.set(1, pcie_generation=3, pcie_max_generation=3)
    run = machine.check(*FULL)
    names = [
        "nvml",
        "memory",
        "compute",
        "copy",
        "march",
        "host-copy",
        "p2p",
        "nccl",
        "torch",
        "tensor",
        *(gpu_test.name for gpu_test in GPU_TESTS),  # any that were added since
    ]
    assert run.gpu()["checks"] == dict.fromkeys(names, "passed")
    assert run.gpu()["figures"]["nccl_bus_rate"] == pytest.approx(200e9, rel=0.01)
    assert run.report["evidence"]["request"]["timeout"] == 120
    return run


@slow
@spares("torch-cpu-only", "underperforming")
def test_what_could_not_run_is_listed_and_gpudoctors_own_torch_is_not_blamed(machine):
    machine.torch(cuda="")
    run = machine.check(*FULL)
    assert run.gaps["torch test"] == "torch was built without CUDA"
    assert run.gpu()["checks"]["tensor"] == "passed" and run.gpu()["figures"]["tensor_rate"]
    assert run.gaps["p2p test"] == run.gaps["NCCL"] == "no other idle GPU"
    return run


@slow
@fires("underperforming", "warning", pcie_degraded="warning")
def test_a_link_that_stays_slow_under_load(machine):
    machine.set(pcie_generation=3, host_rate=2)
    run = machine.check(*FULL)
    assert "generation 3, not 5" in run.says("pcie-degraded")
    slow = [found for found in run.report["findings"] if found["id"] == "underperforming"]
    assert {found["caused_by"] for found in slow} == {"pcie-degraded/0"}
    return run


@slow
@fires("memory-corruption")
@pytest.mark.parametrize(
    ("fault", "check"),
    [({"corrupt_flip_offset": 3 * GIB}, "march"), ({"corrupt_copy": 5 << 20}, "host-copy")],
)
def test_damage_that_only_the_full_level_sees(machine, fault, check):
    machine.set(**fault)
    run = machine.check(*FULL)
    assert (run.gpu()["checks"]["memory"], run.gpu()["checks"][check]) == ("passed", "failed")
    return run


@slow
@fires("nccl-p2p-broken")
def test_one_direction_of_one_pair_loses_data(machine):
    machine.gpus(3)
    machine.set(2, loses_copies_to=0)
    run = machine.check(*FULL)
    assert [line.partition(":")[0] for line in run.finding("nccl-p2p-broken")["seen"]] == [
        "GPU 2 to GPU 0"
    ]
    assert [gpu["checks"]["p2p"] for gpu in run.report["gpus"]] == ["failed", "passed", "failed"]
    return run


@slow
@fires("compute-mismatch")
def test_products_that_differ(machine):
    machine.torch(mismatches=1)
    return machine.check(*FULL)


@fires("compute-mismatch")
def test_tensor_cores_that_are_wrong_only_under_load(machine):
    machine.set(wrong_load="tensor_bf16")
    run = machine.check(*FULL)
    assert (run.gpu()["checks"]["compute"], run.gpu()["checks"]["tensor"]) == ("passed", "failed")
    assert "the bf16 tensor cores of SM 5" in run.says("compute-mismatch")
    return run


@slow
@fires("underperforming", "warning")
def test_tensor_cores_that_are_slower_than_their_siblings(machine):
    machine.gpus(3)
    machine.set(2, tensor_speed=50)
    run = machine.check(*FULL)
    assert [gpu["index"] for gpu in run.finding("underperforming")["gpus"]] == [2]
    return run


def growing(machine, **counters):
    """A full check, in the middle of which the counters get these values."""
    machine.set(ecc_corrected=5000, hang_cuMemHostAlloc=1)
    process = machine.start("check", *FULL, "--format", "json")
    machine.wait_for_call("cuMemHostAlloc")
    machine.set(**counters, hang_cuMemHostAlloc=0)
    return machine.finish(process)


@slow
@fires("memory-wear", "warning", pcie_degraded="warning", nvlink_error="warning")
def test_errors_that_grow_during_the_test(machine):
    machine.set(nvlinks=2)
    run = growing(machine, ecc_corrected=5300, pcie_replays=201, crc_errors=50_000)
    figures = run.gpu()["figures"]
    names = ("corrected_errors", "pcie_replays", "nvlink_errors")
    assert [figures[name] for name in names] == [300, 200, 100_000]
    return run


@slow
@spares("memory-wear", "pcie-degraded")
def test_old_errors_and_a_few_new_ones_are_only_listed(machine):
    run = growing(machine, ecc_corrected=5003, pcie_replays=3)
    assert run.gpu()["figures"]["corrected_errors"] == 3
    return run


@slow
@spares("nccl-p2p-broken", "gpu-occupied")
def test_stress_loads_everything_at_once_without_torch(machine):
    machine.gpus(2)
    run = machine.check(*STRESS, "--duration", "2s")
    for gpu in run.report["gpus"]:
        figures = gpu["figures"]
        assert (figures["peak_power"], figures["power_limit"]) == (690, 700)
        assert figures["tensor_rate"] and figures["fp8_rate"] and figures["stress_seconds"] >= 2
    assert machine.calls("cuMemcpyHtoDAsync_v2") and len(machine.calls("cuMemcpyPeer")) > 50
    return run


@slow
def test_stress_shows_progress_and_the_power_cap_is_no_fault(machine):
    machine.torch()
    machine.set(clock_reasons=0x4, temperature=71)
    terminal = Terminal(machine, "check", *STRESS, "--duration", "1.5s", "--strict")
    assert terminal.finish() == 0, terminal.text
    assert "100%" in terminal.text and "71 C" in terminal.text


def during_stress(machine, event, seconds=100):
    process = machine.start("check", *STRESS, "--duration", seconds, "--format", "json")
    assert "Stress test" in process.stderr.readline()
    event(process)
    run = machine.finish(process)
    assert 0 < run.gpu()["figures"]["stress_seconds"] < 0.9 * seconds
    return run


@slow
@fires("thermal-throttle", "warning", verdict="unknown")
def test_stress_stops_near_the_shutdown_temperature(machine):
    run = during_stress(machine, lambda _: machine.set(temperature=90))
    assert "near its shutdown temperature" in run.gaps["stress test"]
    return run


@slow
@fires("thermal-throttle", "warning", verdict="unknown")
def test_from_ada_on_it_is_the_margin_that_tells(machine):
    machine.set(temperature=70, margin=10)
    run = during_stress(machine, lambda _: machine.set(margin=-4))
    assert run.report["evidence"]["gpus"][0]["temperature"]["shutdown"] == 74
    return run


@slow
@fires("memory-corruption")
def test_a_host_copy_that_goes_wrong_only_beside_the_load(machine):
    return during_stress(machine, lambda _: machine.set(corrupt_async_copy=12345), seconds=14)


@slow
@fires("nccl-p2p-broken")
def test_a_peer_copy_that_goes_wrong_only_beside_the_load(machine):
    machine.gpus(2)
    return during_stress(machine, lambda _: machine.set(1, loses_copies_to=0), seconds=14)


@slow
@fires("ecc-uncorrectable")
def test_stress_stops_at_an_ecc_error(machine):
    return during_stress(machine, lambda _: machine.set(ecc_uncorrected=1))


@slow
@fires("xid-error")
def test_stress_stops_at_an_xid(machine):
    return during_stress(machine, lambda _: machine.xid(62, age=0))


@slow
@pytest.mark.parametrize("delay", [0, 0.3])  # between two rounds, and within one
@spares("cuda-failed", "driver-hung", verdict="unknown")
def test_ctrl_c_stops_stress_with_a_report(machine, delay):
    def interrupt(process):
        time.sleep(delay)
        process.send_signal(signal.SIGINT)

    run = during_stress(machine, interrupt)
    assert run.gaps["stress test"].endswith("interrupted")
    assert run.gpu()["checks"]["march"] == "passed"
    return run
