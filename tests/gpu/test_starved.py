import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.gpu.test_jobs import jobs

JOB = Path(__file__).with_name("loader_job.py")
LINES = {text.rpartition("# ")[2]: n for n, text in enumerate(JOB.read_text().splitlines(), 1)}


@contextmanager
def training(gpu, *options):
    command = [sys.executable, JOB, "--seconds=60", *options]
    with subprocess.Popen(command, env=gpu.env, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline()
        try:
            yield
        finally:
            family = psutil.Process(job.pid).children()
            for one in (job, *family):
                one.kill()
            psutil.wait_procs(family, timeout=3)


def watched(gpu, tmp_path, *options, trace=()):
    command = (sys.executable, JOB, "--seconds=13", *options)
    run = gpu.run("watch", *trace, f"--report=json:{tmp_path}/r.json", "--", *command)
    run.report = json.loads((tmp_path / "r.json").read_text())
    print(run.err[-2500:])
    return run


def test_a_starved_job_is_named_and_a_fed_one_is_not(gpu):
    with training(gpu, "--workers=1"):
        run = jobs(gpu)
    assert "waits for its DataLoader" in run.says("gpu-starved")
    assert run.report["jobs"][0]["utilisation"] < 30
    with training(gpu, "--workers=12"):
        run = jobs(gpu, "--duration=4")
    assert run.faults == {} and run.report["jobs"][0]["utilisation"] > 50


def test_a_small_model_is_not_starved(gpu):
    with training(gpu, "--workers=4", "--mishap=tiny"):
        assert jobs(gpu, "--duration=4").faults == {}


def test_the_trace_names_the_line_of_python(gpu, tmp_path):
    run = watched(gpu, tmp_path, "--workers=8", "--mishap=python", trace=["--trace"])
    assert f"loader_job.py:{LINES['python']}." in run.says("gpu-starved")


def test_compiling_is_not_starving(gpu, tmp_path):
    run = watched(gpu, tmp_path, "--workers=12", "--mishap=compile", trace=["--trace"])
    assert (run.code, run.faults) == (0, {}) and "gpu-starved" not in run.err


@pytest.mark.skipif(not shutil.which("py-spy"), reason="it needs py-spy")
def test_a_stuck_loader_is_named(gpu):
    with training(gpu, "--mishap=stuck"):
        run = next(one for one in (jobs(gpu) for _ in range(9)) if "job-hung" in one.faults)
    assert f"loader_job.py:{LINES['loader']}, waiting for its DataLoader" in run.says("job-hung")
    assert run.report["jobs"][0]["state"] == "hung"


def test_workers_contexts_are_a_finding_and_no_ranks(gpu, tmp_path):
    options = ("--workers=3", "--mishap=contexts", "--seconds=2")
    said = watched(gpu, tmp_path, *options, trace=["--trace"]).says("stray-context")
    assert "3 stray contexts" in said and f"loader_job.py:{LINES['context']}," in said
