"""The PCIe path, the host's own parts and the GPUs' wear."""

import pytest

from tests.support.node import Node, look, subjects
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
PCIE, HOST, WEAR = "pcie-degraded", "host-hardware-error", "memory-wear"
ROOT_PORT, SWITCH, GPU_PORT = "0000:00:02.0", "0000:21:00.0", "0000:31:00.0"
EDAC = "/sys/devices/system/edac/mc/mc0"


@slow
@pytest.mark.parametrize(
    ("narrow", "subject"), [([ROOT_PORT, SWITCH], SWITCH), (["0000:61:00.0"], "mlx5_1")]
)
@fires(PCIE, "warning")
def test_a_narrow_link_anywhere_on_the_path(machine, narrow, subject):
    node = Node(machine)
    for address in narrow:
        node.pci(address, current_link_width=8)
    run = look(machine)
    assert subjects(run) == [subject]
    assert {gpu["verdict"] for gpu in run.report["gpus"]} == {"healthy"}
    return run


@spares(PCIE)
def test_an_idle_link_and_a_slot_that_is_built_narrow(machine):
    node = Node(machine)
    node.pci("0000:11:00.0", current_link_speed="2.5 GT/s PCIe")
    node.pci(ROOT_PORT, current_link_width=8, max_link_width=8)
    node.pci(SWITCH, current_link_width=8)
    node.pci("0000:22:00.0", current_link_width=0, max_link_width=255)
    node.aer(ROOT_PORT, correctable=5000, nonfatal=2)
    return look(machine)


@slow
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("devices/system/cpu/modalias", "cpu:feature:,0000,009F"),
        ("class/dmi/id/sys_vendor", "QEMU"),
    ],
)
@spares(PCIE)
def test_a_virtual_machines_invented_widths(machine, file, text):
    Node(machine).pci(SWITCH, current_link_width=1)
    machine.write(f"/sys/{file}", text)
    run = look(machine)
    assert run.report["checks"]["pcie-path"] == "skipped"
    return run


@slow
@spares(PCIE)
def test_the_path_of_a_gpu_that_is_out_of_scope(machine):
    Node(machine, rails=0).pci(SWITCH, current_link_width=4)
    assert look(machine).faults == {PCIE: "warning"}
    return look(machine, "--gpu", 0)


@slow
@fires(PCIE, "warning")
def test_a_fatal_aer_error(machine):
    Node(machine).aer(ROOT_PORT, fatal=1)
    run = look(machine)
    assert "path of GPU 1 and mlx5_1" in run.says(PCIE)
    return run


@slow
@spares(PCIE, "driver-hung")
def test_a_bridge_that_hangs(machine):
    node = Node(machine)
    node.pipe(f"{node.folders[GPU_PORT]}/max_link_width")
    run = look(machine)
    assert (run.report["checks"]["pcie-path"], run.report["checks"]["rdma"]) == (
        "unknown",
        "passed",
    )
    return run


@slow
@pytest.mark.parametrize(
    ("files", "subject"),
    [
        ({"dimm3/dimm_ue_count": 2, "dimm3/dimm_label": "CPU0_B1"}, "CPU0_B1"),
        ({"csrow1/ue_count": 2, "csrow1/ch0_dimm_label": "A2"}, "A2"),
        ({"ue_noinfo_count": 2}, "memory controller mc0"),
    ],
)
@fires(HOST)
def test_an_uncorrected_memory_error(machine, files, subject):
    Node(machine)
    for name, text in {"ue_count": 2, **files}.items():
        machine.write(f"{EDAC}/{name}", f"{text}\n")
    run = look(machine)
    assert (subjects(run), run.report["checks"]["host"]) == ([subject], "failed")
    assert run.gpu()["verdict"] == "healthy"
    return run


@slow
@spares(HOST)
def test_a_server_without_edac_says_so(machine):
    Node(machine)
    machine.remove(EDAC)
    run = look(machine)
    assert run.gaps["the host's memory"] == "no EDAC driver"
    return run


@slow
@fires(HOST)
def test_a_dead_drive(machine):
    for name, state, transport in (("0", "resetting", "pcie"), ("1", "dead", "tcp")):
        machine.write(f"/sys/class/nvme/nvme{name}/state", state)
        machine.write(f"/sys/class/nvme/nvme{name}/transport", transport)
    assert look(machine).faults == {}
    machine.write("/sys/class/nvme/nvme0/state", "dead\n")
    run = look(machine)
    assert subjects(run) == ["nvme0"]
    return run


@slow
@fires(HOST)
def test_a_machine_check(machine):
    machine.log("mce: [Hardware Error]: CPU 9: Machine Check Exception: 7 Bank 1: bd80000000100134")
    run = look(machine)
    assert subjects(run) == ["CPU 9"]
    return run


@slow
@fires("gpu-init-failed", "warning")
def test_a_storm_from_the_host_pushes_out_none_of_the_drivers_lines(machine):
    machine.xid(143, age=7200)
    for number in range(600):
        machine.log(f"pcieport 0000:{number % 256:02x}:1c.{number // 256}: PCIe Bus Error: sev")
    return look(machine)


@slow
@pytest.mark.parametrize("sign", ["banks_low", "banks_spent", "unrepairable"])
@fires(WEAR, "warning")
def test_memory_that_is_wearing_out(machine, sign):
    machine.set(rows_remapped=9, ecc_lifetime=12345)
    assert look(machine).faults == {}
    machine.set(**{sign: 1})
    return look(machine)


@slow
@fires(WEAR, "info")
def test_ecc_that_someone_has_switched_off(machine):
    machine.set(ecc=0, ecc_default=0)
    assert look(machine).faults == {}
    machine.set(ecc_default=1)
    return look(machine)


@slow
def test_a_report_says_which_board_each_gpu_is(machine):
    machine.gpus(2)
    machine.set(1, ecc_lifetime=7, rows_remapped=1)
    gpu = look(machine).gpu(1)
    assert (gpu["serial"], gpu["part_number"][:9], gpu["slot"]) == ("1650000000001", "692-2G520", 2)
    assert {"corrected": 7, "uncorrected": 7, "remapped_rows": 2}.items() <= gpu[
        "lifetime_errors"
    ].items()
