import errno
import os

import pytest

from tests.support.machine import FAKES
from tests.support.scenario import fires, spares

slow = pytest.mark.slow


@fires("no-gpu")
def test_no_gpu_and_no_driver(machine):
    machine.gpus(0)
    machine.uninstall("libnvidia-ml.so.1")
    machine.uninstall("libcuda.so.1")


@slow
@fires("no-gpu")
def test_slurm_job_that_asked_for_none(machine):
    machine.set(gpus=0)
    machine.env["SLURM_JOB_ID"] = "7"
    run = machine.check()
    assert "--gpus" in run.says("no-gpu")
    return run


@slow
@spares("no-gpu", "driver-not-loaded", "uvm-node-broken")
def test_wsl_has_no_modules_nodes_or_bus(machine):
    for path in (
        "/proc/modules",
        "/proc/driver",
        "/sys/bus/pci",
        "/dev/nvidia-uvm",
        "/dev/nvidia0",
    ):
        machine.remove(path)
    machine.write("/dev/dxg")
    machine.set(wsl=1, used=3 << 30)
    run = machine.check()
    assert run.gpu()["verified_bytes"] == 128 << 20
    return run


@slow
@spares("no-gpu", "container-no-gpu")
def test_cuda_alone_can_list_and_test_a_gpu(machine):
    machine.container()
    machine.uninstall("libnvidia-ml.so.1")
    run = machine.check()
    assert run.gpu()["uuid"] == machine.uuid(0)
    assert (run.gpu()["checks"]["nvml"], run.gpu()["checks"]["memory"]) == ("skipped", "passed")
    return run


@slow
@fires("container-no-gpu")
def test_container_started_without_the_gpu(machine):
    machine.container()
    machine.uninstall("libnvidia-ml.so.1")
    machine.uninstall("libcuda.so.1")


@slow
@fires("driver-not-loaded")
@pytest.mark.parametrize(
    ("modules", "driver", "advice"),
    [
        ("updates/dkms/nvidia-current.ko.xz:\n", None, "sudo modprobe nvidia"),
        ("kernel/drivers/nvidia-wmi-ec-backlight.ko:\n", None, "dkms autoinstall"),
        ("", "nouveau", "blacklist nouveau"),
    ],
)
def test_driver_not_loaded(machine, modules, driver, advice):
    machine.without_driver()
    machine.card(0, driver=driver)
    machine.write(f"/lib/modules/{os.uname().release}/modules.dep", modules)
    run = machine.check()
    assert advice in run.says("driver-not-loaded")
    return run


@slow
@fires("kernel-module-rejected")
def test_unsigned_module_under_secure_boot(machine):
    machine.without_driver()
    machine.log("Lockdown: modprobe: unsigned module loading is restricted")


@slow
@spares("kernel-module-rejected")
def test_a_tainted_kernel_and_a_rejected_stranger(machine):
    machine.log("nvidia: module verification failed: signature missing - tainting kernel")
    machine.log("Lockdown: modprobe: unsigned module loading is restricted")


@slow
@fires("driver-library-mismatch")
def test_upgrade_under_a_loaded_module(machine):
    machine.set(fail_nvmlInitWithFlags=18, fail_cuInit=803)
    run = machine.check()
    assert run.finding("driver-library-mismatch")["action"] == "reboot"
    assert "580.95.05" in run.says("driver-library-mismatch")
    return run


@slow
@fires("driver-library-mismatch")
def test_the_toolkits_stub_library(machine):
    machine.set(fail_cuInit=34)
    run = machine.check()
    assert "LD_LIBRARY_PATH" in run.says("driver-library-mismatch")
    return run


@slow
@spares("driver-library-mismatch")
def test_one_stray_client_with_old_libraries(machine):
    machine.log("NVRM: API mismatch: the client 'old' (pid 5)")


@slow
@fires("driver-too-old")
def test_driver_that_cannot_read_the_kernels(machine):
    machine.set(fail_cuModuleLoadData=222)


@slow
@spares("driver-too-old", "ghost-memory")
def test_old_driver_that_lacks_calls_and_counts_its_reservation(machine):
    machine.install("libnvidia-ml.so.1", FAKES / "old-libnvidia-ml.so.1")
    machine.set(driver="470.256.02", recovery=-1)
    run = machine.check()
    assert run.gpu()["verified_bytes"] > 14 << 30
    assert run.gaps["pending repairs"] == "the driver or pynvml is too old"
    return run


@slow
@spares("driver-too-old", verdict="unknown")
def test_a_missing_ptx_compiler_is_not_the_gpus_fault(machine):
    machine.set(fail_cuModuleLoadData=221)


@slow
@fires("cuda-library-missing")
def test_nvml_without_libcuda(machine):
    machine.uninstall("libcuda.so.1")


@slow
@spares("cuda-library-missing")
def test_the_passive_level_needs_no_libcuda(machine):
    machine.uninstall("libcuda.so.1")
    return machine.check("--level", "passive")


@slow
@fires("device-permission")
def test_nodes_closed_to_this_user(machine):
    machine.node("nvidiactl", 195, 255, errno.EACCES, errno.EACCES)
    machine.set(fail_nvmlInitWithFlags=4)
    run = machine.check()
    assert "group" in run.says("device-permission")
    return run


@slow
@fires("device-permission")
def test_only_the_uvm_node_is_closed(machine):
    machine.node("nvidia-uvm", 239, 0, errno.EACCES, errno.EACCES)


@slow
@spares("device-permission", "gpu-missing", "container-lost-gpu")
def test_a_cgroup_withholds_the_other_gpu(machine):
    machine.card(1)
    machine.node("nvidia1", 195, 1, errno.EPERM, errno.EPERM)


@slow
@spares("device-permission", verdict="unknown")
def test_one_gpu_that_nvml_may_not_open(machine):
    machine.gpus(2)
    machine.set(1, fail_nvmlDeviceGetHandleByIndex_v2=4)
    run = machine.check()
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "unknown"]
    return run


@slow
@fires("container-lost-gpu")
def test_daemon_reload_took_the_device_rules(machine):
    machine.container()
    machine.node("nvidiactl", 195, 255, errno.EPERM, errno.EPERM)
    machine.set(fail_nvmlInitWithFlags=999)


@slow
@fires("compute-prohibited")
def test_prohibited_mode(machine):
    machine.set(compute_mode=2)


@slow
@spares("compute-prohibited", "exclusive-mode-busy")
def test_exclusive_mode_while_idle(machine):
    machine.set(compute_mode=3)


@slow
@fires("invalid-visible-devices")
@pytest.mark.parametrize("value", ["", "all", "0,0"])
def test_a_value_that_hides_everything(machine, value):
    machine.env["CUDA_VISIBLE_DEVICES"] = value


@slow
@fires("invalid-visible-devices", "warning")
def test_a_value_that_names_too_many(machine):
    machine.env["CUDA_VISIBLE_DEVICES"] = "0,1"


@slow
@spares("invalid-visible-devices", "gpu-missing")
def test_a_value_that_picks_two_of_three(machine):
    machine.gpus(3)
    machine.env["CUDA_VISIBLE_DEVICES"] = "2, 0"
    run = machine.check()
    assert [gpu["index"] for gpu in run.report["gpus"]] == [0, 2]
    assert {unit for _, unit in machine.calls("cuDevicePrimaryCtxRetain")} == {0, 2}
    return run
