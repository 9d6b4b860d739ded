import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.ddp import past_step_five, torchrun
from tests.support.driving import COMMAND, GIB, is_running

LEAK = """\
import time, torch
kept, size = [], torch.cuda.mem_get_info()[1] // 400
while True:
    kept.append(torch.ones(size, dtype=torch.uint8, device="cuda"))
    time.sleep(0.04)
"""


def jobs(gpu, *options):
    run = gpu.run("jobs", "--format", "json", *options)
    print(run.seconds, run.report["jobs"], run.report["findings"], run.gaps)
    return run


def watched(gpu, tmp_path, *command):
    run = gpu.run_quoting("watch", "--report", f"json:{tmp_path}/r.json", "--", *command)
    run.report = json.loads((tmp_path / "r.json").read_text())
    print(run.err[-3500:])
    return run


@pytest.mark.parametrize(
    ("mishap", "fault", "state"),
    [
        ("loader", "job-hung", "hung"),
        ("skip", "collective-mismatch", "hung"),
        ("kill", "rank-died", "hung"),
        ("slow", "straggler", "running"),
    ],
)
def test_rank_1_is_named(gpu, mishap, fault, state):
    with past_step_five(torchrun(mishap), gpu.env) as launcher:
        run = jobs(gpu)
    (job,) = run.report["jobs"]
    assert (job["name"], job["state"], job["pids"][0]) == ("ddp_job.py", state, launcher.pid)
    assert run.finding(fault)["ranks"] == [1]
    if mishap == "loader" and shutil.which("py-spy"):
        assert "ddp_job.py:31, waiting for its DataLoader" in run.says(fault)


def test_a_healthy_job_and_then_its_orphans(gpu):
    with past_step_five(torchrun("none"), gpu.env) as launcher:
        runs = [jobs(gpu) for _ in range(5)] + [jobs(gpu, "--duration", "5")]
        assert [run.faults for run in runs] == [{}] * 6
        assert {run.report["jobs"][0]["state"] for run in runs} == {"running"}
        launcher.kill()
        launcher.wait()
        run = jobs(gpu)  # they still train
        (job,) = run.report["jobs"]
        assert (job["state"], run.faults) == ("orphaned", {"job-abandoned": "warning"})
        run = gpu.run("fix", "--kill-abandoned", "--yes", "--stop", job["pids"][0])
        assert run.code == 0 and not any(map(is_running, job["pids"])), run.text


def test_a_pause_for_a_checkpoint_is_never_confirmed(gpu):
    with past_step_five(torchrun("checkpoint"), gpu.env):
        during, across = jobs(gpu), jobs(gpu, "--duration", "18")
    assert during.finding("job-hung")["confidence"] != "confirmed"
    assert not any(one["severity"] == "error" for one in across.report["findings"])


def test_two_jobs_on_the_usual_port_are_told_apart(gpu):
    with (
        past_step_five(torchrun("loader"), gpu.env) as stuck,
        past_step_five(torchrun("none"), gpu.env),
    ):
        run = jobs(gpu)
    assert [one["facts"]["pid"] for one in run.report["findings"]] == [stuck.pid]


def test_watch_says_a_hang_while_it_lasts(gpu):
    command = [*COMMAND, "watch", "--", *torchrun("loader")]
    with past_step_five(command, gpu.env, stderr=subprocess.PIPE) as watch:
        began = time.monotonic()
        said = next(line for line in watch.stderr if line.startswith(b"gpudoctor:"))
        print(time.monotonic() - began, said)
        assert b"job-hung" in said and b"Rank 1" in said and watch.poll() is None


def test_watch_names_a_leak_before_the_card_is_full(gpu, tmp_path):
    run = watched(gpu, tmp_path, sys.executable, "-c", LEAK)
    assert run.err.index("gpudoctor: memory-leak") < run.err.index("OutOfMemoryError")
    assert {"memory-leak", "out-of-memory"} <= set(run.faults)
    assert run.report["watch"]["blame"] == "job"


def test_a_slow_leak_is_found_every_time(gpu, tmp_path):
    code = (
        "import time, torch; layer, kept = torch.nn.Linear(1024, 1024).cuda(), []\n"
        "for _ in range(220): kept += [layer(torch.ones(2048, 1024).cuda())]; time.sleep(0.1)"
    )
    command = [*COMMAND, "watch", "--", sys.executable, "-c", code]
    watches = [subprocess.Popen(command, env=gpu.env, stderr=subprocess.PIPE) for _ in range(8)]
    assert all([b"WARN   memory-leak" in one.communicate()[1] for one in watches])  # noqa: C419


def test_watch_names_a_neighbour(gpu, tmp_path):
    neighbour = gpu.job(leave_mib=8192)
    code = "import torch; torch.empty(20 << 30, dtype=torch.uint8, device='cuda')"
    run = watched(gpu, tmp_path, sys.executable, "-c", code)
    (found,) = (one for one in run.report["findings"] if one["severity"] == "error")
    assert found["id"] == "gpu-occupied" and f"PID {neighbour.pid}" in found["summary"]
    assert run.report["watch"]["blame"] == "neighbour"


def test_our_own_memory_test_is_not_the_jobs_peak(gpu, tmp_path):
    twice = '"$@" run -- true; "$@" run -- true; "$@" run -- sleep 1'
    run = watched(gpu, tmp_path, "sh", "-c", twice, "sh", *COMMAND)
    assert run.code == 0 and run.report["watch"]["gpus"][0]["peak_bytes"] < GIB


def test_a_stopped_job_is_ended_and_an_idle_one_spared(gpu):
    stopped, idle = gpu.job(mib=4096, workers=1), gpu.job()
    for pid in (stopped.pid, *stopped.workers):
        os.kill(pid, signal.SIGSTOP)
    try:
        assert [job["state"] for job in jobs(gpu).report["jobs"]] == ["stopped", "idle"]
        run = gpu.run("fix", "--kill-abandoned", "--yes", "--stop", stopped.pid, "--stop", idle.pid)
        print(run.text)
        assert run.code == 0 and "The memory came back" in run.text
        assert is_running(idle.pid) and not is_running(stopped.pid)
    finally:
        for pid in filter(is_running, (stopped.pid, *stopped.workers)):
            psutil.Process(pid).kill()
