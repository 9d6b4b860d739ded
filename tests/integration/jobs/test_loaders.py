"""One process and its DataLoader's workers."""

import json
import subprocess
import sys

import pytest

from tests.support.driving import ROOT

slow = pytest.mark.slow
IN_THE_LOADER = [("/env/site-packages/torch/utils/data/dataloader.py", 9), ("/src/train.py", 14)]


@pytest.fixture
def training(machine):
    started = []

    def start(mode):
        command = [sys.executable, "-S", ROOT / "tests/support/training_job.py", mode]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(job := subprocess.Popen(command, env=machine.env, **pipes))
        assert job.stdout.readline()
        return job

    yield start
    for job in started:
        job.communicate()


def jobs(machine, stack=None):
    if stack:
        frames = [{"filename": file, "line": line} for file, line in stack]
        machine.program("py-spy", f"echo '{json.dumps([{'frames': frames}])}'")
    return machine.run("jobs", "--format", "json")


@slow
def test_a_starved_job_with_and_without_its_line_and_once_it_is_fed(machine, training):
    machine.set(utilisation=4)
    training("train")
    run = jobs(machine)
    assert (run.code, run.faults) == (0, {"gpu-starved": "warning"})
    assert (run.report["jobs"][0]["utilisation"], run.report["jobs"][0]["state"]) == (4, "running")
    assert "waits for its DataLoader" in jobs(machine, IN_THE_LOADER).says("gpu-starved")
    said = jobs(machine, [("/src/train.py", 20)]).says("gpu-starved")
    assert "100% of the time goes at train.py:20" in said and "waits for" not in said
    assert jobs(machine, [("/env/site-packages/torch/_dynamo/convert_frame.py", 1)]).faults == {}
    machine.set(utilisation=80)
    assert jobs(machine).faults == {} and " 80% " in machine.run("jobs").out


def test_a_job_that_makes_no_backward_pass_is_not_starved(machine, training):
    machine.set(utilisation=4)
    training("serve")
    assert jobs(machine).faults == {}


@slow
def test_watch_says_that_a_job_is_starved_and_still_does_when_it_has_ended(machine, training):
    machine.set(utilisation=4)
    job = training("train")
    watch = machine.start("watch", "--pid", job.pid, "--format", "json")
    assert "gpu-starved" in next(line for line in watch.stderr if line.startswith("gpudoctor:"))
    job.stdin.close()
    job.stdin = None
    assert machine.finish(watch).faults == {"gpu-starved": "warning"}


@slow
def test_a_job_that_is_stuck_on_its_loader_and_one_that_rests_elsewhere(machine, training):
    training("stick")
    assert "py-spy" in jobs(machine).gaps["the line of Python"]
    run = jobs(machine, IN_THE_LOADER)
    assert "train.py:14, waiting for its DataLoader" in run.says("job-hung")
    assert (run.report["jobs"][0]["state"], run.faults) == ("hung", {"job-hung": "warning"})
    run = jobs(machine, [("/src/train.py", 30)])
    assert (run.report["jobs"][0]["state"], run.faults) == ("idle", {})


def test_workers_contexts_are_a_finding_and_no_ranks(machine, training):
    training("contexts")
    run = machine.run("jobs")
    assert "2 stray contexts" in run.text and "return CPU tensors" in run.text
    assert "training_job.py 0 " in run.text
