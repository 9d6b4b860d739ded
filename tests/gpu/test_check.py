import os
import shutil
import subprocess
import tempfile

import pytest

from tests.support.driving import GIB, MIB, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="a private namespace needs root")


def with_null_over(node):
    """The mount exists only in a private namespace, for this one command."""
    return ["unshare", "-m", "sh", "-c", f'mount --bind /dev/null {node} && exec "$@"', "sh"]


def test_healthy_a_hundred_times_out_of_a_hundred(gpu):
    for _ in range(100):
        run = gpu.check("--strict")
        assert (run.code, run.verdict, run.faults) == (0, "healthy", {})
        assert set(run.gpu()["checks"].values()) == {"passed"}
        (seen,) = run.report["evidence"]["gpus"]
        assert run.gpu()["verified_bytes"] >= 0.98 * seen["memory"]["free"]
        assert seen["test"]["compute"]["reached"] == seen["test"]["compute"]["multiprocessors"]


@pytest.fixture
def mps(gpu):
    """A daemon that only this test's processes can find."""
    if not shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("MPS is not installed")
    with tempfile.TemporaryDirectory() as folder:  # short, as the path of a socket must be
        gpu.env |= {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        subprocess.run(["nvidia-cuda-mps-control", "-d"], env=gpu.env, check=True)
        yield
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=gpu.env, check=True)
        wait_until(
            lambda: not gpu.check("--level", "passive").report["evidence"]["gpus"][0]["clients"]
        )


@pytest.mark.parametrize(("share", "count"), [(100, 100), (33, 3), (2, 3)])
def test_and_under_mps(gpu, mps, share, count):
    gpu.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(share)
    for _ in range(count):
        run = gpu.check()
        assert (run.code, run.verdict, run.faults) == (0, "healthy", {})
        test = run.report["evidence"]["gpus"][0]["test"]
        assert "MPS" in test["why"]
        assert {unit["reached"] for unit in test["compute"]["units"]} == {
            test["compute"]["multiprocessors"]
        }


def test_one_corrupted_byte_is_found_with_its_address(gpu, sabotage):
    offset = 5 * GIB + 12_345
    spoiled = sabotage(kernel="fill", offset=offset)
    run = gpu.check()
    assert run.faults == {"memory-corruption": "error"}
    assert f"address {spoiled.read_text()} (offset {offset:#x})" in run.says("memory-corruption")
    assert run.finding("memory-corruption")["summary"].startswith("1 word in")


def test_a_wrong_answer_is_found(gpu, sabotage):
    sabotage(kernel="known_answer", offset=100_004)
    assert gpu.check().faults == {"compute-mismatch": "error"}


def test_a_spoiled_copy_is_found(gpu, sabotage):
    sabotage(download=MIB)
    assert f"Byte {MIB // 2:,} " in gpu.check().says("memory-corruption")


def test_ghost_memory(gpu):
    gpu.job(monitor=True, name="monitor")
    ghost = gpu.ghost(mib=8192)
    run = gpu.check()
    assert (run.code, run.faults) == (1, {"ghost-memory": "error"})
    found = run.finding("ghost-memory")
    assert found["summary"].startswith("8.")
    assert f"for PID {ghost.pid}, which has exited" in found["summary"]
    assert found["seen"][0].startswith(f"PID {ghost.workers[0]} (python, ")
    assert found["confidence"] == "confirmed"


def test_a_live_jobs_workers_are_no_ghosts(gpu):
    gpu.job(workers=2, detach=True)
    run = gpu.check("--include-busy")
    assert (run.code, run.faults) == (0, {"gpu-occupied": "info"})
    assert run.gpu()["verified_bytes"] == 128 * MIB


@needs_root
def test_a_holder_in_another_pid_namespace(gpu):
    gpu.job(mib=4096)
    run = gpu.check(prefix=["unshare", "-pf", "--mount-proc"])
    assert (run.code, run.faults) == (0, {"gpu-occupied": "info"})
    assert run.gpu()["verified_bytes"] == 2 * MIB


@needs_root
def test_an_idle_gpu_from_another_pid_namespace(gpu):
    run = gpu.check(prefix=["unshare", "-pf", "--mount-proc"])
    assert (run.code, run.faults, run.gpu()["checks"]["memory"]) == (0, {}, "passed")


@pytest.mark.parametrize("options", [[], ["--include-busy"]])
def test_a_full_card(gpu, options):
    gpu.job(leave_mib=64)
    run = gpu.check(*options)
    assert (run.code, run.verdict, run.faults) == (3, "untested", {"gpu-occupied": "info"})
    assert "no room" in run.says("gpu-occupied")


@needs_root
def test_nvml_fine_and_cuda_dead(gpu):
    run = gpu.check(prefix=with_null_over("/dev/nvidia-uvm"))
    assert (run.code, run.faults) == (1, {"uvm-node-broken": "error"})
    assert "(999)" in run.says("uvm-node-broken")


@needs_root
def test_blocked(gpu):
    run = gpu.check(prefix=with_null_over("/dev/nvidiactl"))
    assert (run.code, run.faults) == (1, {"device-permission": "error"})


def test_four_checks_at_once_all_pass(gpu):
    processes = [gpu.start("check", "--format", "json", "--require-idle") for _ in range(4)]
    for run in map(gpu.finish, processes):
        assert (run.code, run.faults, run.gpu()["checks"]["memory"]) == (0, {}, "passed")


@pytest.mark.parametrize("level", ["passive", "quick"])
@pytest.mark.parametrize(("value", "code"), [("0abc", 0), ("0,-1", 0), ("all", 1), ("0,0", 1)])
def test_visible_devices(gpu, level, value, code):
    gpu.env["CUDA_VISIBLE_DEVICES"] = value
    assert gpu.check("--level", level).code == code
