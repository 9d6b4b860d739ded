"""Jobs that start while a check has the card."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

OWN_PID_NAMESPACE = ["unshare", "-pf", "--mount-proc"] if os.geteuid() == 0 else []
LEVELS = {
    "quick": ("--level", "quick"),
    "full": ("--level", "full"),
    "stress": ("--level", "stress", "--duration", "2s"),
}


class StartingJob:
    def __init__(self, gpu, connections):
        command = [sys.executable, "-S", Path(__file__).with_name("starting_job.py")]
        environment = gpu.env | {"CUDA_DEVICE_MAX_CONNECTIONS": str(connections)}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, bufsize=0
        )
        self.process.stdout.readline()

    def step(self):
        self.process.stdin.write(b"\n")
        return self.process.stdout.readline().split()

    def end(self):
        self.process.communicate()


@pytest.fixture
def jobs(gpu, tmp_path):
    # With torch the deeper levels spend seconds on importing it, in which nothing fills the card.
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    gpu.env["PYTHONPATH"] = f"{tmp_path}:{gpu.env['PYTHONPATH']}"
    # One connection makes a context in a third of the usual time.
    started = [StartingJob(gpu, connections) for connections in (8, 1)]
    yield started
    for job in started:
        job.end()


@pytest.mark.parametrize(("level", "count"), [("quick", 148), ("full", 32), ("stress", 20)])
def test_no_job_fails_and_no_check_raises_an_alarm(gpu, jobs, level, count):
    alone = gpu.check(*LEVELS[level])
    assert (alone.code, alone.faults) == (0, {})
    failed, alarms, outcomes = [], [], Counter()
    for number in range(count):
        job, moment = jobs[number % 2], alone.seconds * (0.2 + 0.8 * number / count)
        # Half of the checks cannot see the job's process, as from another container.
        prefix = OWN_PID_NAMESPACE if number % 4 > 1 else []
        check = gpu.start("check", "--format", "json", *LEVELS[level], prefix=prefix)
        time.sleep(moment)
        if (codes := job.step()) != [b"0", b"0"]:
            failed.append((number, round(moment, 3), codes))
        run = gpu.finish(check)
        job.step()
        if run.verdict not in ("healthy", "untested") or set(run.faults) - {"gpu-occupied"}:
            alarms.append((number, run.verdict, run.report["findings"], run.gaps))
        test = run.report["evidence"]["gpus"][0]["test"]
        outcomes[run.verdict, test["plan"], test["why"], test["displaced"]] += 1
    print(f"{level}, {alone.seconds:.2f} s alone: {dict(outcomes)}")
    assert (failed, alarms) == ([], [])
    assert any(why == "a job has just started" or displaced for _, _, why, displaced in outcomes)


def test_nor_while_a_second_check_waits_for_the_first_ones_memory_to_be_wiped(gpu, jobs):
    seconds, failed = gpu.check().seconds, []
    for number in range(30):
        checks = [gpu.start("check", "--format", "json") for _ in range(2)]
        time.sleep(seconds * (0.9 + 1.2 * number / 30))
        if (codes := jobs[number % 2].step()) != [b"0", b"0"]:
            failed.append((number, codes))
        runs = list(map(gpu.finish, checks))
        jobs[number % 2].step()
        assert all(set(run.faults.values()) <= {"info"} for run in runs)
    assert failed == []


def test_nor_does_a_torch_script(gpu):
    script = "import torch; print(flush=True); input(); torch.ones(60 << 28, device='cuda').sum()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": gpu.env}
    scripts = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(12)]
    assert all(one.stdout.readline() for one in scripts)
    seconds = gpu.check().seconds
    for number, one in enumerate(scripts):
        check = gpu.start("check", "--format", "json")
        time.sleep(seconds * (0.3 + 0.6 * number / len(scripts)))
        one.communicate(b"\n")
        assert one.returncode == 0, number
        assert set(gpu.finish(check).faults.values()) <= {"info"}


def test_a_monitor_and_a_process_that_only_starts_the_driver_cost_no_coverage(gpu):
    for _ in range(5):
        check = gpu.start("check", "--format", "json")
        while check.poll() is None:
            gpu.job(monitor=True)
            gpu.job(no_context=True)
        assert gpu.finish(check).report["evidence"]["gpus"][0]["test"]["plan"] == "sweep"
        gpu.end_jobs()
