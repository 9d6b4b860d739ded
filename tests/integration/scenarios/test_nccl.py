import os
import signal
import struct

import pytest

from tests.support.driving import is_running
from tests.support.machine import FAKES
from tests.support.scenario import fires, spares

slow = pytest.mark.slow

NCCL_FAULTS = ("nccl-p2p-broken", "nccl-timeout", "nccl-failed", "nccl-network", "shm-too-small")


def blamed(run, fault):
    return [gpu["index"] for gpu in run.finding(fault)["gpus"]]


@spares(*NCCL_FAULTS, gpu_occupied="info")
def test_idle_gpus_pass_by_default_with_a_small_shm_and_the_wheels_library(machine, tmp_path):
    machine.nccl(gpus=3)
    machine.set(shm_mib=64)
    machine.job(gpu=1)
    wheel = tmp_path / "site/nvidia/nccl/lib"
    wheel.mkdir(parents=True)
    (wheel / "libnccl.so.2").symlink_to(FAKES / "libnccl.so.2")
    machine.env["PYTHONPATH"] += f":{tmp_path}/site"
    machine.env["NCCL_SOCKET_IFNAME"] = "^docker"
    run = machine.check()
    assert [gpu["checks"].get("nccl") for gpu in run.report["gpus"]] == ["passed", None, "passed"]
    assert run.report["evidence"]["nccl"]["library"] == str(wheel / "libnccl.so.2")
    return run


@slow
@spares("nccl-failed")
def test_no_nccl_skips_it(machine):
    machine.nccl(bad=[0], fault="hang")
    return machine.check("--no-nccl")


@slow
@spares("nccl-failed")
def test_one_rank_exercises_no_link(machine):
    machine.nccl(gpus=1)
    run = machine.check("--nccl")
    assert "initialised, no link exercised" in run.gaps["NCCL links"]
    return run


@slow
@spares("nccl-failed", verdict="unknown")
def test_asked_for_but_not_found(machine):
    return machine.check("--nccl")


@slow
@fires("nccl-p2p-broken")
def test_a_hang_that_only_turning_off_p2p_cures_with_its_evidence(machine):
    machine.nccl(bad=[0, 1], fault="hang", cure="NCCL_P2P_DISABLE")
    devices = machine.root / "sys/bus/pci/devices"
    machine.write(f"/sys/bus/pci/devices/{machine.pci(0)}/iommu_group/type", "DMA-FQ\n")
    bridge = devices / "0000:00:01.0"
    bridge.mkdir()
    capabilities = struct.pack("<I12xIHH", 0x110 << 20 | 0x0001, 0x000D, 0x5F, 0x1D)
    (bridge / "config").write_bytes(bytes(256) + capabilities.ljust(3840, b"\0"))
    (devices / machine.pci(0)).rename(bridge / machine.pci(0))
    (devices / machine.pci(0)).symlink_to(bridge / machine.pci(0))
    run = machine.check()
    found = run.finding("nccl-p2p-broken")
    assert found["seen"][0] == "All 2 ranks stuck during the barrier, in ncclAllReduce."
    assert (
        "ACS: on at 0000:00:01.0; IOMMU: DMA-FQ; /dev/shm: 64.0 GiB free; memlock"
        in found["seen"][-1]
    )
    assert (found["commands"], found["confidence"]) == (["export NCCL_P2P_DISABLE=1"], "confirmed")
    return run


@slow
@fires("shm-too-small")
def test_dockers_default_shm(machine):
    message = "Error while creating shared memory segment /dev/shm/nccl-a1 (size 9637888)"
    machine.nccl(bad=[0], fault="error", message=message, cure="NCCL_SHM_DISABLE")
    machine.container()
    machine.set(shm_mib=64)
    run = machine.check()
    assert "--shm-size" in run.says("shm-too-small")
    return run


@slow
@fires("nccl-network")
def test_rdma_that_cannot_pin_memory(machine):
    machine.nccl(
        bad=[0], fault="error", message="Call to ibv_reg_mr failed", cure="NCCL_IB_DISABLE"
    )
    run = machine.check("--timeout", "60")
    assert run.finding("nccl-network")["commands"] == ["export NCCL_IB_DISABLE=1"]
    return run


@slow
@fires("nccl-network")
def test_an_interface_that_does_not_exist(machine):
    machine.nccl()
    machine.env["NCCL_SOCKET_IFNAME"] = "=nosuch0"


@fires("nccl-failed")
def test_a_wrong_sum(machine):
    machine.nccl(bad=[1], fault="wrong")
    run = machine.check()
    assert "Rank 1 (GPU 1) got a wrong result during the all-reduce" in run.says("nccl-failed")
    return run


@slow
@fires("nccl-failed", "warning")
def test_a_failure_that_does_not_repeat_blames_no_transport(machine):
    machine.nccl()
    machine.set(fail_once_ncclAllReduce=2)


@slow
@spares("nccl-timeout", verdict="unknown")
def test_a_start_that_outlasts_a_short_deadline(machine):
    machine.nccl(bad=[1], fault="hang_join")
    run = machine.check("--timeout", "7")
    assert "--timeout" in run.gaps["NCCL"]
    return run


@slow
@spares(*NCCL_FAULTS)
def test_a_first_start_that_takes_over_half_of_the_time(machine):
    machine.nccl()
    machine.set(delay_once_ncclCommInitRank=8000)
    return machine.check("--timeout", "14")


@slow
@fires("nccl-timeout")
def test_a_hang_that_nothing_cures(machine):
    machine.nccl(bad=[1], fault="hang")
    run = machine.check("--timeout", "20")
    assert "stuck during the barrier" in run.says("nccl-timeout")
    assert run.finding("nccl-timeout")["confidence"] == "likely"
    assert [one["settings"] for one in run.report["evidence"]["nccl"]["attempts"][:2]] == [{}, {}]
    return run


def interfere(machine, number):
    machine.nccl(gpus=3)
    machine.set(1, hang_ncclAllReduce=1)
    process = machine.start("check", "--format", "json")
    machine.wait_for_call("ncclAllReduce", count=3)
    os.kill(next(pid for pid, unit in machine.calls("ncclAllReduce") if unit == 1), number)
    return machine.finish(process)


@slow
@fires("nccl-failed")
def test_a_killed_rank_is_named(machine):
    run = interfere(machine, signal.SIGKILL)
    assert run.finding("nccl-failed")["seen"] == [
        "Rank 1 (GPU 1) died during the barrier, in ncclAllReduce: SIGKILL."
    ]
    return run


@slow
@fires("nccl-timeout")
def test_a_stopped_rank_is_named(machine):
    run = interfere(machine, signal.SIGSTOP)
    assert run.finding("nccl-timeout")["seen"][0].startswith("Rank 1 (GPU 1) was stopped")
    return run


@slow
@fires("nccl-duplicate-gpu")
def test_a_layout_is_judged_without_a_context_in_the_jobs_ordinals(machine):
    machine.nccl(gpus=4)
    machine.env["CUDA_VISIBLE_DEVICES"] = "3,1"
    run = machine.check("--level", "passive", "--ranks", f"0,{machine.uuid(3)},1")
    assert blamed(run, "nccl-duplicate-gpu") == [3]
    line = f"--nproc-per-node 3 --no-python gpudoctor run --ranks 0,{machine.uuid(3)},1 -- "
    said = run.says("nccl-duplicate-gpu")
    assert line in said and "larger batch" in said
    assert not machine.calls("cuDevicePrimaryCtxRetain")
    return run


def test_a_wrong_layout_fails_the_check_but_neither_the_host_nor_a_gpu(machine):
    machine.nccl()
    run = machine.run("check", "--ranks", "0,0")
    assert run.code == 1 and ": the job has a fault" in run.out.splitlines()[0]
    assert "nccl-duplicate-gpu" in run.out and "unhealthy" not in run.out


@slow
@fires("nccl-duplicate-gpu")
def test_a_new_nccl_can_share(machine):
    machine.nccl(version=23007)
    run = machine.check("--ranks", "0,0,1,1")
    assert "With NCCL_MULTI_RANK_GPU_ENABLE=1, it worked here." in run.says("nccl-duplicate-gpu")
    assert "gloo was not tried: torch is not installed" in run.says("nccl-duplicate-gpu")
    assert "MPS was not used: nvidia-cuda-mps-control was not" in run.says("nccl-duplicate-gpu")
    return run


@slow
def test_an_old_nccl_shares_under_mps_which_then_ends(machine):
    machine.nccl(gpus=1)
    machine.mps()
    said = machine.check("--ranks", "0,0").says("nccl-duplicate-gpu")
    assert "With each rank posing as a host, it worked here under MPS." in said
    ((pid, folder, _),) = machine.mps_daemons()
    assert not is_running(pid) and not folder.exists()


@slow
def test_a_way_that_failed_is_not_advised(machine):
    machine.nccl(gpus=1, bad=[0], fault="error", message="Transport failed")
    said = machine.check("--ranks", "0,0").says("nccl-duplicate-gpu")
    assert "it failed too here" in said and "torchrun" not in said


@slow
@spares("nccl-duplicate-gpu")
def test_sharing_that_is_already_switched_on(machine):
    machine.nccl(gpus=1, version=23007)
    machine.env["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    return machine.check("--ranks", "0,0")


@slow
@fires("mig-nccl-unsupported")
@pytest.mark.parametrize("level", ["passive", "quick"])
def test_mig_instances_in_both_spellings(machine, level):
    machine.nccl(gpus=1)
    machine.mig(0, slots=[0, 2])
    return machine.check(
        "--level", level, "--ranks", f"{machine.uuid(0, 0)},MIG-{machine.uuid(0)}/9/0"
    )


@slow
@spares("mig-nccl-unsupported")
def test_one_rank_on_one_instance(machine):
    machine.nccl(gpus=1)
    machine.mig(0, slots=[0, 2])
    return machine.check("--ranks", machine.uuid(0, 2))


@slow
@fires("invalid-visible-devices")
def test_more_ranks_than_gpus(machine):
    machine.nccl()
    return machine.check("--ranks", "0-2")


def with_a_library_too_new(machine, *options):
    message = "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"
    machine.nccl(bad=[0], fault="error", message=message)
    return machine.check(*options)


@slow
@spares("nccl-failed")
def test_a_stray_library_that_is_too_new_drains_nothing(machine):
    run = with_a_library_too_new(machine)
    assert "does not fit this driver" in run.gaps["NCCL"]
    return run


@slow
@fires("nccl-failed")
def test_the_same_library_fails_when_it_is_asked_for(machine):
    return with_a_library_too_new(machine, "--nccl")
