import json
import subprocess
import sys
import time

from tests.support.driving import COMMAND, GIB, ROOT, wait_until
from tests.support.sharing import as_ranks, leftovers

# It takes its memory late, as a job does that must first import torch.
LATE_JOB = f"sleep 2; sleep 4 | {sys.executable} -S {ROOT}/tests/support/job.py --mib %d"
RESTING_RANK = """
import os, time, torch
from torch import distributed
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl")
values = torch.ones(1 << 20, device="cuda")
distributed.all_reduce(values)
assert values.min().item() == 2
os.write(1, b"%d\\n" % os.getpid())
time.sleep(120)
"""


def test_three_jobs_that_fit_two_at_a_time_all_finish(gpu, first_report):
    total = first_report["evidence"]["gpus"][0]["memory"]["total"]
    gibibytes = round(total / GIB * 35 / 80)
    options = ("--count", 1, "--allow-shared", "--min-free", f"{gibibytes}G", "--wait", "2m")
    script = f"date +%s.%N; {LATE_JOB % ((gibibytes - 1) << 10)} >&2; date +%s.%N"
    jobs = [gpu.start("run", *options, "sh", "-ec", script) for _ in range(3)]
    runs = list(map(gpu.finish, jobs))
    assert [run.code for run in runs] == [0] * 3, [run.err for run in runs]
    first, second, third = sorted(tuple(map(float, run.out.split())) for run in runs)
    assert second[0] < first[1] <= third[0]


def test_ranks_that_share_are_one_job_and_leave_nothing_when_killed(gpu, tmp_path):
    command = [*COMMAND, "watch", "--report", f"json:{tmp_path}/watched.json", "--"]
    command += as_ranks(2, "-c", RESTING_RANK)
    with subprocess.Popen(command, env=gpu.env, stdout=subprocess.PIPE, text=True) as watch:
        pids = {int(watch.stdout.readline()) for _ in range(2)}
        try:
            run = gpu.run("jobs", "--format", "json")
            (job,) = run.report["jobs"]
            assert pids < set(job["pids"]) and run.faults == {}
            assert "mps" not in gpu.run("pick").text and leftovers()
        finally:
            time.sleep(1)
            subprocess.run(["kill", "-9", *map(str, pids)], check=True)  # no kernel is running
        watch.communicate()
    watched = json.loads((tmp_path / "watched.json").read_text())
    assert {one["pid"] for one in watched["watch"]["processes"]} == pids
    assert {one["id"] for one in watched["findings"]} <= {"job-failed", "rank-died", "host-oom"}
    wait_until(lambda: not leftovers())
    assert gpu.check("--require-idle", "--strict").code == 0


def test_check_tries_the_same_way(gpu):
    said = gpu.check("--ranks", "0,0").says("nccl-duplicate-gpu")
    assert "it worked here under MPS" in said and not leftovers()
