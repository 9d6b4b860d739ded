import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import jsonschema
import psutil
import pytest

from tests.support.driving import GIB, RANKS, ROOT, is_running
from tests.support.terminal import Terminal

JOB = ROOT / "tests/support/job.py"
slow = pytest.mark.slow


def states(machine):
    run = machine.run("jobs", "--format", "json")
    return [job["state"] for job in run.report["jobs"]], run.faults


@contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in filter(is_running, pids):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def left_by_its_parent(machine, *command, **variables):
    """The shell that started it is in a session of its own, and has gone."""
    shell = subprocess.Popen(
        ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh", *map(str, command)],
        env=machine.env | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    pid = int(shell.stdout.readline())
    shell.wait()
    try:
        yield pid
    finally:
        shell.communicate()


@pytest.mark.core
def test_a_row_for_each_job_the_largest_first(machine):
    machine.gpus(2)
    small = machine.job(workers=2, name="\x1b[2J")
    ranks = machine.ranks("0:4000", "1:4000")
    machine.write(f"/proc/{small.pid}/cgroup", "0::/system.slice/slurmstepd.scope/job_41/step_0")
    run = machine.run("jobs", "--format", "json")
    large, other = run.report["jobs"]
    assert (large["name"], large["gpus"], len(large["pids"])) == ("ranks.py", [0, 1], 3)
    assert large["pids"][0] == ranks.pid and large["bytes"] // GIB == 8
    assert (other["pids"], other["slurm_job"]) == ([small.pid, *sorted(small.workers)], "41")
    assert (run.code, run.faults) == (0, {}) and "--workers" not in run.out
    jsonschema.validate(run.report, json.loads((ROOT / "docs/report.schema.json").read_text()))
    table = machine.run("jobs").text
    assert "ranks.py x2" in table and "Slurm 41" in table and "not tested" not in table


@slow
def test_an_idle_notebook_is_no_fault_and_is_told_what_to_type(machine, tmp_path):
    (tmp_path / "ipykernel_launcher.py").write_text(
        f"import runpy, sys; del sys.argv[1:]; runpy.run_path({str(JOB)!r})"
    )
    command = [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "SECRET"]
    with left_by_its_parent(machine, *command, PYTHONPATH=str(tmp_path)):
        run = machine.run("jobs")
    assert run.code == 0 and "notebook kernel" in run.out and " idle" in run.out
    assert "empty_cache()" in run.text and "SECRET" not in run.out


@slow
@pytest.mark.parametrize(
    ("prefix", "options", "variables", "state"),
    [
        ((), (), {}, "idle"),  # a daemon
        (("/usr/bin/nohup",), (), {"RANK": "0"}, "idle"),
        ((), (), {"RANK": "0"}, "orphaned"),
        (("/usr/bin/nohup",), (), {"RANK": "0", "TORCHELASTIC_RUN_ID": "a"}, "orphaned"),
        ((), ("--name", "VLLM::EngineCore"), {}, "orphaned"),
    ],
)
def test_what_has_lost_its_parent(machine, prefix, options, variables, state):
    with left_by_its_parent(machine, *prefix, sys.executable, "-S", JOB, *options, **variables):
        faults = {"job-abandoned": "warning"} if state == "orphaned" else {}
        assert states(machine) == ([state], faults)
        machine.set(utilisation=70, memory_activity=20)
        assert states(machine) == (["running"], {})


def test_torchruns_ranks_are_abandoned_even_while_they_train(machine):
    machine.set(utilisation=70, memory_activity=20)
    with left_by_its_parent(
        machine, sys.executable, "-S", JOB, RANK="0", TORCHELASTIC_RUN_ID="a"
    ) as rank:
        assert states(machine) == (["orphaned"], {"job-abandoned": "warning"})
        assert machine.run("fix", "--kill-abandoned", "--yes").code == 1 and is_running(rank)
        assert machine.run("fix", "--kill-abandoned", "--yes", "--stop", rank).code == 0
        assert not is_running(rank)


def test_orphaned_ranks_are_one_job_and_are_ended_by_one_pid(machine):
    with left_by_its_parent(machine, *RANKS, "0:2000", "0:2000") as launcher:
        ranks = [child.pid for child in psutil.Process(launcher).children()]
        os.kill(launcher, signal.SIGKILL)
        assert states(machine) == (["orphaned"], {"job-abandoned": "warning"})
        run = machine.run("fix", "--kill-abandoned", "--yes", "--stop", ranks[1])
        assert run.code == 0 and "The memory came back" in run.text
        assert not any(map(is_running, ranks))


def test_a_job_that_a_scheduler_has_suspended_is_not_abandoned(machine):
    machine.env["SLURM_JOB_ID"] = "7"
    job = machine.job()
    del machine.env["SLURM_JOB_ID"]
    with stopped(job.pid):
        assert states(machine) == (["stopped"], {})


@slow
def test_a_stopped_job_is_ended_only_by_name_and_an_idle_one_never(machine):
    job, idle = machine.job(mib=4000), machine.job()
    with stopped(job.pid):
        check = machine.check()
        assert (check.code, check.faults["job-abandoned"]) == (0, "info")
        plain = machine.run("fix", "--yes")
        assert plain.code == 0 and "gpudoctor fix --kill-abandoned" in plain.text
        unnamed = machine.run("fix", "--kill-abandoned", "--yes")
        assert unnamed.code == 1 and f"add --stop {job.pid}" in unnamed.text
        other = machine.run("fix", "--kill-abandoned", "--yes", "--stop", idle.pid)
        assert "left alone" in other.text and is_running(job.pid)
        terminal = Terminal(machine, "fix", "--kill-abandoned")
        terminal.answer("Go ahead?", "y\n")
        terminal.answer("type its name", "job.py\n")
        assert terminal.finish() == 0 and "The memory came back" in terminal.text
    assert is_running(idle.pid) and not is_running(job.pid)


def test_check_lists_the_largest_first_and_knows_its_caller(machine):
    small = machine.job(mib=100)
    program = (
        "import ctypes, gpudoctor; cuda, made = ctypes.CDLL('libcuda.so.1'), ctypes.c_void_p()\n"
        "cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(made), 0)\n"
        "cuda.cuCtxSetCurrent(made)\n"
        "cuda.cuMemAlloc_v2(ctypes.byref(made), ctypes.c_size_t(1 << 31))\n"
        "print(gpudoctor.check().findings[0].seen[0])"
    )
    said = subprocess.check_output([sys.executable, "-c", program], env=machine.env, text=True)
    assert said.startswith("GPU 0: 2.5 GiB by the caller itself") and f"by PID {small.pid}" in said


@slow
def test_what_cannot_be_seen_is_said(machine):
    machine.job()
    machine.container()
    machine.set(hide_processes=1)
    assert "cannot be seen from here" in machine.run("jobs").text
    machine.set(fail_nvmlDeviceGetComputeRunningProcesses_v3=4)
    assert machine.run("jobs").code == 3
    assert machine.run("jobs", "--duration", "5", "--timeout", "2").code == 2


SERVER = """
import ctypes, multiprocessing, subprocess, sys, time
def work(ready):
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    ready.set(), time.sleep(60)
if __name__ == "__main__":
    ctypes.CDLL(None).prctl(15, b"uvicorn")
    spawn = multiprocessing.get_context("spawn")
    (worker := spawn.Process(target=work, args=[ready := spawn.Event()])).start()
    ready.wait(), subprocess.run(sys.argv[1:]), worker.kill()
"""


@slow
@pytest.mark.skipif(os.geteuid() != 0, reason="a PID namespace needs root")
def test_a_server_that_is_its_containers_first_process_has_no_orphans(machine, tmp_path):
    machine.container()
    (tmp_path / "server.py").write_text(SERVER)
    server = [
        shutil.which("unshare"),
        "-pf",
        "--mount-proc",
        sys.executable,
        tmp_path / "server.py",
    ]
    run = machine.run("jobs", "--format", "json", prefix=server)
    assert [job["state"] for job in run.report["jobs"]] == ["idle"]
