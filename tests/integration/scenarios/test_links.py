import pytest

from tests.support.machine import FAKES
from tests.support.scenario import fires, spares

slow = pytest.mark.slow

HEALTHY_MASK = 0b01_10_10_10_10  # right configuration; four times "false"


def board(machine, gpus=4, on_the_bus=False, **settings):
    """GPUs behind switches. From NVLink 5 on, only the fabric state shows those."""
    machine.gpus(gpus)
    if on_the_bus:
        machine.card(9, driver="nvidia-nvswitch", kind="0x068000")
    else:
        machine.set(fabric_state=3, fabric_health=HEALTHY_MASK)
    machine.set(**{"nvlinks": 18, **settings})


def look(machine, *options):
    return machine.check("--level", "passive", *options)


def blamed(run, fault="nvlink-error"):
    return [gpu["index"] for gpu in run.finding(fault)["gpus"]]


@slow
@fires("nvlink-error")
@pytest.mark.parametrize(("on_the_bus", "down"), [(True, 2), (False, 18), (False, 1)])
@pytest.mark.parametrize("options", [(), ("--gpu", "3")], ids=["all", "one"])
def test_links_down_on_one_gpu_of_a_switched_board(machine, on_the_bus, down, options):
    board(machine, on_the_bus=on_the_bus)
    machine.set(3, nvlinks_inactive=down)
    run = look(machine, *options)
    assert (blamed(run), run.finding("nvlink-error")["confidence"]) == ([3], "confirmed")
    return run


@fires("nvlink-error")
@pytest.mark.parametrize("down", [4, 18])
def test_the_same_links_down_on_every_gpu(machine, down):
    board(machine, nvlinks_inactive=down)
    return look(machine)


@slow
@fires("nvlink-error", "warning")
def test_a_bridged_gpu_is_compared_with_one_out_of_scope(machine):
    machine.gpus(4)
    machine.set(nvlinks=12)
    machine.set(3, nvlinks_inactive=1)
    return look(machine, "--gpu", "3")


@slow
@spares("nvlink-error", "xid-error")
def test_unbridged_sleeping_and_once_noisy_links(machine):
    machine.gpus(3)
    machine.set(nvlinks=18, nvlinks_inactive=6, crc_errors=9000)
    machine.set(1, nvlinks_inactive=9, nvlink_state=2)
    machine.set(0, nvlink_state=2)
    machine.set(2, nvlinks_inactive=18)
    machine.log("nvidia-nvswitch3: SXid (PCI:0000:10:00.0): 12028, Non-fatal, Link 32 egress")


@slow
@spares("nvlink-error", "fabric-manager-down")
def test_links_under_mig(machine):
    board(machine, gpus=2)
    machine.mig(1, slots=[0])
    machine.set(1, nvlinks_inactive=18)
    return look(machine)


@slow
@spares("nvlink-error")
def test_a_model_that_is_sold_with_fewer_links(machine):
    board(machine, on_the_bus=True, name="NVIDIA A800-SXM4-80GB", nvlinks=12, nvlinks_inactive=4)
    return look(machine)


@slow
@fires("nvlink-error", "info")
def test_a_virtual_machine_with_one_gpu_of_a_board(machine):
    board(machine, gpus=1, nvlinks_inactive=18)


@slow
@fires("nvlink-error")
@pytest.mark.parametrize(
    "settings",
    [
        {"crc_growth": 5000},
        {"crc_growth": 5000, "capability": 100},
        {"recovery_growth": 1, "capability": 100},
    ],
    ids=str,
)
def test_errors_that_keep_coming(machine, settings):
    machine.set(nvlinks=2, **settings)
    return look(machine)


@slow
@spares("nvlink-error")
@pytest.mark.parametrize("burst", [11, 50_000])
def test_one_burst_of_errors(machine, burst):
    machine.set(nvlinks=2, crc_errors=3, crc_burst=burst)
    return look(machine)


@slow
@fires("nvlink-error")
def test_a_fatal_switch_error(machine):
    machine.log("nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 32 LTSSM Fault Up")


@slow
@pytest.mark.core
@fires("nvlink-error")
@pytest.mark.parametrize("flipped", [0b11 << 4, 0b100 << 8], ids=["route", "configuration"])
def test_an_unhealthy_fabric_is_not_picked(machine, flipped):
    board(machine, gpus=2)
    machine.set(0, fabric_health=HEALTHY_MASK ^ flipped)
    assert machine.run("pick", "--level", "passive").out == "1\n"
    return look(machine)


@slow
@fires("nvlink-error", "warning")
def test_degraded_bandwidth(machine):
    board(machine, gpus=2, fabric_health=HEALTHY_MASK ^ 0b11)
    return look(machine)


@slow
@fires("fabric-manager-down")
def test_system_not_ready_is_not_cured_by_a_bare_restart(machine):
    machine.gpus(2)
    machine.set(fail_cuInit=802, fabric_state=2)
    run = machine.check()
    commands = " ".join(run.finding("fabric-manager-down")["commands"])
    assert commands.index("stop") < commands.index("--gpu-reset") < commands.index(" start")
    return run


@slow
@pytest.mark.core
@fires("fabric-manager-down")
@pytest.mark.parametrize("library", ["libnvidia-ml.so.1", "old-libnvidia-ml.so.1"])
def test_a_registration_that_is_stuck(machine, library):
    machine.install("libnvidia-ml.so.1", FAKES / library)
    machine.set(fabric_state=2)
    return look(machine)


@slow
@fires("fabric-manager-down")
def test_a_failed_registration_stands_though_the_gpu_itself_passes(machine):
    board(machine, gpus=2)
    machine.set(1, fabric_status=10)
    run = machine.check()
    assert (blamed(run, "fabric-manager-down"), run.gpu(1)["checks"]["memory"]) == ([1], "passed")
    return run
