"""Healthy machines of other kinds pass, and the same machines still fail when they are faulty."""

import pytest

from tests.support import gallery
from tests.support.driving import MIB
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
FULL = ("--level", "full")
each_machine = pytest.mark.parametrize("shape", gallery.GALLERY, ids=lambda shape: shape.__name__)


def passes(machine, *options):
    run = machine.check("--strict", *options)
    assert (run.code, run.verdict) == (0, "healthy"), (run.report["findings"], run.gaps)
    assert all(gpu["checks"]["memory"] == "passed" for gpu in run.report["gpus"])
    return run


@each_machine
def test_it_passes_the_quick_level_and_a_gpu_is_picked(machine, shape):
    shape(machine)
    passes(machine)
    run = machine.run("pick", "--min-free", "4G")
    assert (run.code, run.err) == (0, "") and run.out.strip()


@slow
@each_machine
def test_it_passes_the_full_level(machine, shape):
    shape(machine)
    assert passes(machine, *FULL).gpu()["checks"]["march"] == "passed"


@slow
@each_machine
def test_bad_memory_is_found_on_it(machine, shape):
    shape(machine)
    machine.set(corrupt_offset=4096)
    assert machine.check("--gpu", "0").faults["memory-corruption"] == "error"


@slow
@pytest.mark.parametrize("shape", [gallery.kde_desktop, gallery.laptop, gallery.dgx_spark])
def test_a_desktop_is_idle(machine, shape):
    shape(machine)
    passes(machine, "--require-idle", "--min-free", "4G")


@slow
@pytest.mark.parametrize(("name", "mib"), [("python3", 400), ("blender", 6000)])
@fires("gpu-occupied")
def test_a_job_that_also_draws_is_still_a_job(machine, name, mib):
    machine.set(display=1)
    gallery.programs(machine, (name,), **{name: mib})
    return machine.check("--require-idle")


@slow
def test_a_jetson_cannot_show_that_it_is_idle(machine):
    gallery.jetson_orin(machine)
    assert machine.check("--require-idle").verdict == "unknown"


@slow
@fires("pcie-degraded", "warning")
@pytest.mark.parametrize("widths", [(4,), (8, 16)])
def test_in_a_cloud_a_quarter_of_the_lanes_or_fewer_than_a_sibling(machine, widths):
    gallery.cloud_t4(machine)
    machine.gpus(len(widths))
    for index, width in enumerate(widths):
        machine.set(index, pcie_width=width)
    run = machine.check()
    assert "tell the provider" in run.says("pcie-degraded")
    return run


@slow
@fires("underperforming", "warning")
def test_one_slow_gpu_of_a_p5(machine):
    gallery.aws_p5(machine)
    machine.set(1, host_rate=3)
    run = machine.check(*FULL, "--gpu", "0-2")
    assert {gpu["index"] for one in run.report["findings"] for gpu in one["gpus"]} == {1}
    return run


@slow
@pytest.mark.parametrize(("rate", "faults"), [(14, {}), (3, {"underperforming": "warning"})])
def test_a_gpu_without_siblings_is_rated_by_its_path(machine, rate, faults):
    gallery.aws_p5(machine)
    machine.set(host_rate=rate)
    assert machine.check(*FULL, "--gpu", "0").faults == faults


@slow
@spares("underperforming")
def test_confidential_computing_encrypts_its_copies(machine):
    machine.set(confidential=1, host_rate=4)
    return machine.check(*FULL)


@slow
@fires("cuda-failed")
def test_confidential_computing_that_is_not_ready_is_no_fault_of_the_fabric(machine):
    machine.set(confidential=1, confidential_ready=0, fail_cuInit=802)
    run = machine.check()
    assert "conf-compute -srs 1" in run.says("cuda-failed")
    return run


@slow
@pytest.mark.parametrize(("shift", "severity"), [(12, "error"), (14, "warning")])
def test_no_partition_or_no_global_fabric_manager(machine, shift, severity):
    machine.set(nvlinks=18, fabric_state=3, fabric_health=2 << shift)
    assert machine.check("--level", "passive").faults == {"nvlink-error": severity}


@slow
@pytest.mark.parametrize(
    ("name", "slots", "shown"),
    [
        ("NVIDIA GeForce RTX 4090", (1, 1), [None, None]),
        ("NVIDIA H100 80GB HBM3", (1,), [1]),
        ("A board of the future", (1, 2), [1, 2]),
    ],
)
def test_a_slot_is_given_only_where_it_tells_cards_apart(machine, name, slots, shown):
    machine.gpus(len(slots))
    for index, slot in enumerate(slots):
        machine.set(index, name=name, slot=slot)
    assert [gpu["slot"] for gpu in machine.check("--level", "passive").report["gpus"]] == shown


def test_only_what_was_proved_is_claimed(machine):
    machine.set(capability=100, cores=24 * 128)
    said = machine.run("check").text
    proved, _, not_checked = said.partition("Not checked")
    assert "Proved on 8 of the 24 SMs: tensor cores (bf16, fp16, tf32, int8, fp64)" in proved
    assert "16 of the 24 SMs" in not_checked and "fp8 tensor cores (on this chip" in not_checked


@slow
def test_a_desktop_gets_the_small_test(machine):
    gallery.kde_desktop(machine)
    assert passes(machine).gpu()["verified_bytes"] == 128 * MIB
