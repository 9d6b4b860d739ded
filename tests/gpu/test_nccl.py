import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.driving import wait_until


@pytest.fixture
def separate_hosts(gpu, tmp_path):
    source = Path(__file__).with_name("own_host.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "own_host.so", source], check=True)
    gpu.env["LD_PRELOAD"] = str(tmp_path / "own_host.so")


def joining_ranks(process):
    """The check's own NCCL workers, in rank order, once each has a context."""
    with suppress(psutil.Error, OSError):
        ranks = [c for c in psutil.Process(process.pid).children() if c.name() == "gpudoctor:nccl"]
        if ranks and all(
            "/dev/nvidia-uvm" in Path(f"/proc/{r.pid}/maps").read_text() for r in ranks
        ):
            return sorted(rank.pid for rank in ranks)
    return None


def test_one_rank(gpu):
    run = gpu.run("check", "--nccl")
    assert run.code == 0
    assert ": initialised, no link exercised." in run.out


@pytest.mark.parametrize("ranks", ["0,0", "0,0,0,0"])
def test_real_ranks_pass(gpu, separate_hosts, ranks):
    run = gpu.check("--ranks", ranks)
    assert (run.code, run.faults, run.gpu()["checks"]["nccl"]) == (0, {}, "passed")
    (attempt,) = run.report["evidence"]["nccl"]["attempts"]
    assert [rank["step"] for rank in attempt["ranks"]] == ["all-reduce"] * len(ranks.split(","))


@pytest.mark.parametrize(
    ("number", "fault", "words"),
    [(signal.SIGKILL, "nccl-failed", "died"), (signal.SIGSTOP, "nccl-timeout", "was stopped")],
)
def test_a_killed_or_stopped_rank_is_named(gpu, separate_hosts, number, fault, words):
    process = gpu.start("check", "--format", "json", "--ranks", "0,0,0")
    victim = wait_until(lambda: joining_ranks(process))[1]
    os.kill(victim, number)
    run = gpu.finish(process)
    assert (run.code, run.faults) == (1, {fault: "error"})
    assert run.finding(fault)["seen"][0].startswith(f"Rank 1 (GPU 0) {words}")
    assert run.report["evidence"]["seconds"] < 30
    assert not psutil.pid_exists(victim)


def test_two_ranks_on_one_gpu_and_gloo_as_the_way_out(gpu):
    run = gpu.check("--ranks", "0,0", "--python", sys.executable)
    alarms = [fault for fault, severity in run.faults.items() if severity != "info"]
    assert (run.code, alarms) == (1, ["nccl-duplicate-gpu"])
    assert "gloo worked here, with GPU tensors" in run.says("nccl-duplicate-gpu")
    assert run.gpu()["checks"]["torch"] == "passed"


def test_a_wrong_sum_fails(gpu, separate_hosts, sabotage):
    sabotage(download=1021 * 4096)
    run = gpu.check("--ranks", "0,0")
    assert (run.code, run.faults) == (1, {"nccl-failed": "error"})
    assert "wrong sum" in run.says("nccl-failed")
