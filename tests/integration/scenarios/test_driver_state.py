import errno

import pytest

from tests.support.machine import UVM_MAJOR
from tests.support.scenario import fires, spares

UVM_FATAL = (
    "NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, "
    "requiring os reboot to recover."
)


@fires("uvm-bad-state")
@pytest.mark.parametrize(
    "fault",
    [
        {"fail_cuDevicePrimaryCtxRetain": 2},
        {"fail_cuMemAlloc_v2": 2},
        {"fail_cuCtxSynchronize": 719},
    ],
    ids=str,
)
def test_cuda_fails_on_an_empty_card(machine, fault):
    machine.set(**fault)
    run = machine.check()
    assert "slept" not in run.says("uvm-bad-state")
    assert run.gpu()["checks"]["memory"] == "failed"
    return run


@fires("uvm-bad-state")
def test_eight_gpus_failing_for_one_reason_are_one_finding(machine):
    machine.gpus(8)
    machine.set(fail_cuInit=999)
    run = machine.check()
    assert len(run.report["findings"]) == 1
    assert {gpu["verdict"] for gpu in run.report["gpus"]} == {"unhealthy"}
    return run


@fires("uvm-bad-state", sleep_unsafe="warning", reset_required="error", app_gpu_fault="info")
def test_after_sleep_symptoms_are_linked_to_the_cause(machine):
    machine.node("nvidia-uvm", UVM_MAJOR, 0, errno.EIO)
    machine.set(seconds_asleep=9 * 3600, recovery=2)
    machine.xid(31)
    machine.log(UVM_FATAL)
    run = machine.check()
    assert "slept for 9 h" in run.says("uvm-bad-state")
    assert run.report["findings"][0]["id"] == "uvm-bad-state"
    assert run.finding("reset-required")["caused_by"] == "uvm-bad-state"
    assert run.finding("app-gpu-fault")["caused_by"] == "uvm-bad-state"
    return run


@fires("uvm-bad-state")
def test_the_passive_level_sees_the_io_error(machine):
    machine.node("nvidia-uvm", UVM_MAJOR, 0, errno.EIO)
    return machine.check("--level", "passive")


@fires("uvm-bad-state", gpu_occupied="info")
def test_old_jobs_run_on_but_no_new_one_can_start(machine):
    machine.job()
    machine.set(fail_cuInit=999)


@spares("uvm-bad-state", gpu_occupied="info", verdict="untested")
def test_a_full_card_is_not_a_bad_state(machine):
    machine.job(leave_mib=64)
    run = machine.check("--include-busy")
    assert "no room" in run.says("gpu-occupied")
    return run


@spares("uvm-bad-state", gpu_fell_off_bus="error", cuda_failed="error")
def test_a_lost_gpu_is_not_cured_by_a_reload(machine):
    machine.gpus(2)
    machine.set(1, lost=1)
    machine.node("nvidia-uvm", UVM_MAJOR, 0, errno.EIO)
    run = machine.check()
    assert run.finding("cuda-failed")["caused_by"] == "gpu-fell-off-bus/1"
    return run


@spares("uvm-bad-state", ecc_uncorrectable="error", cuda_failed="error")
def test_an_ecc_fault_is_not_cured_by_a_reload(machine):
    machine.set(ecc_uncorrected=2, fail_cuInit=999)


@fires("uvm-node-broken")
@pytest.mark.parametrize("level", ["quick", "passive"])
def test_a_stale_node(machine, level):
    machine.node("nvidia-uvm", UVM_MAJOR + 1, 0)
    return machine.check("--level", level)


@fires("uvm-node-broken")
def test_a_missing_node(machine):
    machine.remove("/dev/nvidia-uvm")


@spares("uvm-node-broken")
def test_a_node_that_is_made_on_demand(machine):
    machine.remove("/dev/nvidia-uvm")
    return machine.check("--level", "passive")


@fires("sleep-unsafe", "warning")
def test_preserving_memory_alone_is_not_enough(machine):
    machine.write("/sys/power/suspend_stats/success", "3\n")
    machine.write("/proc/driver/nvidia/params", "PreserveVideoMemoryAllocations: 1\n")


@spares("sleep-unsafe")
def test_sleep_with_the_services(machine):
    machine.set(seconds_asleep=600)
    machine.write("/proc/driver/nvidia/params", "PreserveVideoMemoryAllocations: 1\n")
    for service in ("suspend", "resume"):
        machine.write(f"/etc/systemd/system/systemd-suspend.service.wants/nvidia-{service}.service")


@spares("sleep-unsafe")
def test_sleep_with_kernel_notifiers(machine):
    machine.set(seconds_asleep=600)
    options = "PreserveVideoMemoryAllocations: 2\nUseKernelSuspendNotifiers: 1\n"
    machine.write("/proc/driver/nvidia/params", options)


@fires("driver-hung")
@pytest.mark.parametrize(
    ("setting", "call"),
    [("nvmlInitWithFlags", "nvmlInit"), ("cuInit", "cuInit"), ("cuMemAlloc_v2", "cuMemAlloc")],
)
def test_a_hang_is_named(machine, setting, call):
    machine.set(**{f"hang_{setting}": 1})
    run = machine.check("--timeout", "3")
    assert f"from {call}." in run.says("driver-hung")
    return run


@fires("driver-hung")
@pytest.mark.parametrize("call", ["nvmlDeviceGetHandleByIndex_v2", "cuCtxSynchronize"])
def test_one_hung_gpu_does_not_cost_the_other_its_test(machine, call):
    machine.gpus(2)
    machine.set(1, **{f"hang_{call}": 1})
    run = machine.check("--timeout", "5")
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "unhealthy"]
    assert run.gpu(0)["checks"]["memory"] == "passed"
    return run


@spares("driver-hung", "driver-crashed")
def test_a_slow_driver(machine):
    machine.set(delay_nvmlInitWithFlags=1000)


@spares("driver-hung", verdict="unknown")
def test_a_deadline_too_short_for_any_machine(machine):
    return machine.check("--timeout", "0.02")


@fires("driver-crashed")
@pytest.mark.parametrize("call", ["nvmlDeviceGetTemperature", "cuLaunchKernel"])
def test_a_crash_is_pinned_on_the_right_gpu(machine, call):
    machine.gpus(3)
    machine.set(1, **{f"crash_{call}": 1})
    run = machine.check()
    assert f"SIGSEGV in {call}" in run.says("driver-crashed")
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "unhealthy", "healthy"]
    return run


@fires("cuda-failed")
def test_one_gpu_that_breaks_cuinit_for_all_is_found(machine):
    machine.gpus(3)
    machine.set(2, breaks_init=999)
    run = machine.check()
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "healthy", "unhealthy"]
    return run


@fires("cuda-failed", "warning")
@pytest.mark.parametrize("call", ["cuLaunchKernel", "cuLaunchKernelEx"])
def test_a_failure_that_does_not_repeat(machine, call):
    machine.set(**{f"fail_once_{call}": 700})


@fires("cuda-failed")
def test_a_verify_kernel_that_does_nothing_cannot_pass(machine):
    machine.set(skip_kernel="verify")


@spares("cuda-failed")
def test_memory_that_comes_only_in_pieces(machine):
    machine.set(largest_block=3 << 30)
    run = machine.check()
    assert run.gpu()["verified_bytes"] > 14.8 * 2**30
    return run
