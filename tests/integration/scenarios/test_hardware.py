import pytest

from tests.integration.scenarios.test_driver_state import UVM_FATAL
from tests.support.scenario import fires, spares

slow = pytest.mark.slow

DAY = 86400


@fires("gpu-fell-off-bus")
def test_a_lost_gpu_does_not_stop_the_report_on_the_others(machine):
    machine.gpus(3)
    machine.set(1, lost=1)
    machine.xid(79, "GPU has fallen off the bus.", index=1)
    run = machine.check()
    (lost,) = run.finding("gpu-fell-off-bus")["gpus"]
    assert (lost["index"], lost["pci"], lost["uuid"]) == (1, machine.pci(1), machine.uuid(1))
    assert [gpu["checks"]["memory"] for gpu in run.report["gpus"]] == [
        "passed",
        "unknown",
        "passed",
    ]
    return run


@slow
@fires("gpu-fell-off-bus", gpu_missing="error")
def test_a_fallen_gpu_that_nvml_has_dropped(machine):
    machine.card(1)
    machine.xid(79, "GPU has fallen off the bus.", index=1)
    run = machine.check()
    assert run.finding("gpu-missing")["caused_by"] == f"gpu-fell-off-bus/{machine.pci(1)}"
    assert run.gpu()["verdict"] == "healthy"
    return run


@slow
@spares("gpu-fell-off-bus", "gpu-missing", "gpu-init-failed")
def test_another_tenants_gpu_is_not_ours_to_judge(machine):
    machine.container()
    machine.card(1)
    machine.xid(79, "GPU has fallen off the bus.", index=1)
    machine.log(f"NVRM: GPU {machine.pci(1)}: RmInitAdapter failed! (0x22:0x56:762)")


@slow
@fires("gpu-init-failed", gpu_missing="error")
def test_a_gpu_that_never_came_up(machine):
    machine.card(1)
    machine.log(f"NVRM: GPU {machine.pci(1)}: RmInitAdapter failed! (0x22:0x56:762)")


@slow
@fires("gpu-missing")
def test_fewer_than_expected(machine):
    machine.env["GPUDOCTOR_EXPECT_GPUS"] = "2"


@slow
@spares("gpu-missing")
def test_a_passed_through_gpu_and_an_audio_function(machine):
    machine.card(1, driver="vfio-pci")
    machine.card(2, driver=None, kind="0x040300")
    return machine.check("--expect-gpus", "1")


@slow
@fires("gsp-timeout", driver_hung="error")
def test_a_hang_with_its_xid(machine):
    machine.set(hang_nvmlDeviceGetTemperature=1)
    machine.xid(119, "Timeout waiting for RPC from GSP!")
    run = machine.check("--timeout", "3")
    assert run.finding("driver-hung")["caused_by"] == "gsp-timeout/0"
    return run


@slow
@spares("gsp-timeout", "xid-error")
def test_xids_from_before_the_driver_was_reloaded(machine):
    machine.xid(119, age=300)
    machine.xid(62, age=300)
    machine.log("NVRM: loading NVIDIA UNIX Open Kernel Module", age=100)


@slow
@fires("xid-error")
def test_an_xid_that_the_test_provokes(machine):
    machine.set(delay_cuDevicePrimaryCtxRelease_v2=700)
    process = machine.start("check", "--format", "json")
    machine.wait_for_call("cuDevicePrimaryCtxRelease_v2")
    machine.xid(62, age=0)
    run = machine.finish(process)
    assert "during this check" in run.says("xid-error")
    return run


@slow
@fires("xid-error", "warning")
def test_a_recent_xid_on_a_gpu_that_works_and_not_on_its_neighbour(machine):
    machine.gpus(2)
    machine.xid(62, index=1)
    for pid in range(2000):  # a storm must not push it out
        machine.xid(45, f"pid={pid}", index=1)
    run = machine.check()
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "degraded"]
    return run


@slow
@spares("xid-error", "app-gpu-fault", "gpu-fell-off-bus")
def test_harmless_old_and_forged_lines(machine):
    machine.xid(62, age=5 * DAY)
    machine.xid(31, age=2 * DAY)
    machine.xid(79, facility=1)
    machine.xid(63)
    machine.log(f"NVRM: GPU at PCI:0000:10:00: {machine.uuid(0)}")
    machine.log("NVRM: gpuClearFbhubPoisonIntrForBug2924523_GA100: FBHUB Interrupt detected.")


@slow
@fires("app-gpu-fault", "info")
def test_an_applications_xid_drains_nothing_and_the_journal_will_do(machine):
    machine.remove("/dev/kmsg")
    line = (
        "[99999999.5] node7 kernel: NVRM: Xid (PCI:0000:10:00): 31, pid=9, name=python, MMU Fault"
    )
    machine.program("journalctl", f"echo '{line}'")
    return machine.check("--strict")


@slow
@fires("xid-error", "warning")
def test_a_slow_journal_is_waited_for(machine):
    machine.remove("/dev/kmsg")
    line = "[99999999.5] node7 kernel: NVRM: Xid (PCI:0000:10:00): 62, halted"
    machine.program("journalctl", f"/bin/sleep 4; echo '{line}'")
    return machine.check("--level", "passive")


@slow
@spares("xid-error")
def test_an_empty_journal_is_unreadable_not_clean(machine):
    machine.remove("/dev/kmsg")
    machine.program("journalctl", "exit 0")
    run = machine.check()
    assert "kernel log" in run.gaps
    return run


@slow
@fires("reset-required")
@pytest.mark.parametrize(("action", "cure"), [(1, "reset-gpu"), (2, "reboot")])
def test_the_driver_asks_for_recovery(machine, action, cure):
    machine.set(recovery=action)
    run = machine.check()
    assert run.finding("reset-required")["action"] == cure
    return run


@slow
@fires("reset-required", "warning")
def test_a_request_left_over_from_a_uvm_fault(machine):
    machine.set(recovery=2)
    machine.log(UVM_FATAL)


@slow
@spares("reset-required")
def test_a_request_that_was_withdrawn(machine):
    machine.set(recovery=-1)
    machine.xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")
    machine.xid(154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)")
    return machine.check("--level", "passive")


@slow
@fires("ecc-uncorrectable")
@pytest.mark.parametrize("fault", [{"ecc_uncorrected": 1}, {"sram_threshold": 1}], ids=str)
def test_uncorrectable_errors(machine, fault):
    machine.set(**fault)
    machine.xid(48)


@slow
@spares("ecc-uncorrectable", "row-remap-pending", "row-remap-failed")
def test_history_is_not_a_fault(machine):
    machine.set(
        ecc_lifetime=9, ecc_corrected=5000, rows_remapped=4, pages_pending=0, pages_retired=5
    )


@slow
@spares("ecc-uncorrectable")
def test_a_consumer_card_has_no_ecc_to_pass(machine):
    machine.set(ecc=0, rows_remapped=-1, sram_threshold=-1, mig=-1)
    run = machine.check()
    assert run.gaps["ECC"] == "not supported"
    return run


@slow
@fires("row-remap-pending", "warning")
def test_a_pending_remap(machine):
    machine.set(rows_pending=1)


@slow
@fires("row-remap-pending", "warning")
def test_a_pending_remap_under_mig_beside_a_gpu_that_answers(machine):
    machine.gpus(2)
    machine.mig(1, slots=[0])
    machine.set(1, rows_remapped=-1)
    for index in (0, 1):
        machine.xid(63, "Row Remapper: New row marked for remapping, reset gpu", index=index)
    run = machine.check("--level", "passive")
    assert run.finding("row-remap-pending")["commands"] == ["gpudoctor fix --reset-gpu 1"]
    return run


@slow
@fires("row-remap-failed")
def test_a_failed_remap(machine):
    machine.set(rows_failed=1)


@slow
@fires("memory-corruption")
def test_one_wrong_byte_is_found_with_its_address(machine):
    machine.set(corrupt_offset=0x123456789)
    run = machine.check()
    assert "offset 0x123456789" in run.says("memory-corruption")
    assert run.gpu()["verified_bytes"] == 0
    return run


@slow
@fires("memory-corruption")
def test_a_copy_that_comes_back_changed(machine):
    machine.set(corrupt_copy=70_001)
    run = machine.check()
    assert "Byte 70,001" in run.says("memory-corruption")
    return run


@slow
@spares("memory-corruption", verdict="unknown")
def test_half_the_memory_is_not_a_pass(machine):
    machine.set(quota=8 << 30)


@slow
@fires("compute-mismatch")
def test_one_broken_multiprocessor(machine):
    machine.set(broken_multiprocessor=5)
    run = machine.check()
    assert "at fault: 5." in run.says("compute-mismatch")
    return run


@slow
@fires("compute-mismatch")
def test_a_kernel_that_never_ran(machine):
    machine.set(skip_kernel="known_answer")


@slow
@spares("compute-mismatch", verdict="unknown")
def test_multiprocessors_that_got_no_work_do_not_pass(machine):
    machine.set(scheduled_multiprocessors=6)


@slow
@fires("pcie-degraded", "warning")
def test_a_narrow_link_under_load(machine):
    machine.set(pcie_width=4, delay_cuMemGetInfo_v2=200)


@slow
@spares("pcie-degraded")
def test_a_link_that_narrows_at_idle_and_a_narrow_slot(machine):
    machine.gpus(2)
    machine.set(0, pcie_idle_width=1)
    machine.set(1, pcie_width=8)
    machine.set(delay_cuMemGetInfo_v2=200)
    devices = machine.root / "sys/bus/pci/devices"
    machine.write("/sys/bus/pci/bridge/max_link_width", "8\n")
    (devices / machine.pci(1)).rename(devices / "../bridge/gpu")
    (devices / machine.pci(1)).symlink_to("../bridge/gpu")


@slow
@fires("thermal-throttle", "warning")
def test_a_hot_gpu(machine):
    machine.set(clock_reasons=0x48, temperature=91)


@slow
@fires("power-brake")
@pytest.mark.parametrize("reasons", [0x88, 0xA8, 0xE8])
def test_the_power_brake_on_a_cool_gpu_is_not_heat(machine, reasons):
    machine.set(clock_reasons=reasons, temperature=39)


@slow
@spares("thermal-throttle", "power-brake")
def test_the_power_cap_and_a_cold_laptop(machine):
    machine.gpus(2)
    machine.set(0, clock_reasons=0x4, temperature=80)
    machine.set(1, clock_reasons=0x21)


@slow
@fires("gpu-init-failed", no_gpu="error", gpu_missing="error")
def test_no_devices_were_found_has_one_cause(machine):
    machine.set(gpus=0)
    machine.log(f"NVRM: GPU {machine.pci(0)}: RmInitAdapter failed! (0x22:0x56:762)")
    run = machine.check()
    assert [f["id"] for f in run.report["findings"] if not f["caused_by"]] == ["gpu-init-failed"]
    return run
