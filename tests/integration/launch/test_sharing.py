"""Reserved memory, the choice that `pick` keeps, and the queue."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from gpudoctor.system.gpu_lock import bind
from tests.support.driving import COMMAND, GIB, ROOT

slow = pytest.mark.slow
LOOK = ("--level", "passive")
SHARED = ("--count", 1, "--allow-shared")
HOLD = ("/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read _; :")
PICK = shlex.join([*COMMAND, "pick", *LOOK])


@pytest.fixture
def start(machine):
    """Starts `run`. Its job prints its GPUs, and lasts until its input closes."""
    machine.set(total=80 * GIB)
    started = []

    def run(*options, command=HOLD):
        arguments = ("run", *LOOK, *options, "--", *command)
        started.append(machine.start(*arguments, stdin=subprocess.PIPE))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        with process:
            pass


def running(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


def queued(process, words="in the queue"):
    assert words in process.stderr.readline()
    return process


def allocating(gibibytes):
    job = f"{sys.executable} -S {ROOT}/tests/support/job.py --mib {gibibytes << 10}"
    return "/bin/sh", "-c", f"{job}; :"  # so it is a child of the process with the lease


def script(machine, text):
    """A caller of its own. The last command keeps the shell from becoming the one before."""
    command = ["/bin/sh", "-c", f"{text}; exit $?"]
    return subprocess.run(command, env=machine.env, capture_output=True, text=True)


@pytest.mark.parametrize("how", [SHARED, pytest.param((), marks=slow)], ids=["picked", "given"])
def test_of_three_that_start_together_two_get_the_memory(start, how):
    jobs = [start(*how, "--min-free", "35G") for _ in range(3)]
    (refused,) = (job for job in jobs if not job.stdout.readline())
    said = " ".join(refused.stderr.read().split())
    assert refused.wait() == 125 and "beside the 70.0 GiB that is promised to PID" in said


@slow
def test_memory_that_a_job_has_taken_is_not_counted_twice(machine, start):
    running(start(*SHARED, "--min-free", "35G", command=allocating(30)))
    assert machine.run("run", *LOOK, *SHARED, "--min-free", "46G", "/bin/true").code == 125
    assert "that is promised to" in machine.check("--min-free", "46G").says("gpu-occupied")
    running(start(*SHARED, "--min-free", "44G"))


@slow
def test_a_job_without_a_size_gets_what_is_left(machine, start):
    running(start(*SHARED, "--min-free", "70G"))
    unsized = start(*SHARED)
    running(unsized)
    assert "9.5 GiB is left for it" in unsized.stderr.readline()
    running(start(*SHARED, "--min-free", "9G"))
    assert "too little to share" in machine.run("run", *LOOK, *SHARED, "/bin/true").text


@slow
def test_of_gates_that_require_an_idle_gpu_one_passes(start):
    jobs = [start("--require-idle") for _ in range(3)]
    assert sorted(job.stdout.readline() for job in jobs) == ["", "", "\n"]


def test_pick_keeps_its_choice_from_other_callers(machine):
    machine.gpus(2)
    first, second, third = (script(machine, PICK) for _ in range(3))
    assert [first.stdout, second.stdout, third.stdout] == ["0\n", "1\n", ""]
    assert third.returncode == 1 and "GPU 1: picked by PID" in third.stderr


@slow
def test_a_choice_stops_neither_its_caller_nor_any_gate(machine):
    machine.gpus(2)
    again = script(machine, f"{PICK}; /usr/bin/timeout 60 {PICK}; {PICK} --count 2")
    assert again.stdout == "0\n1\n0,1\n"
    assert machine.run("run", "--require-idle", "--strict", "/bin/true").code == 0


@slow
def test_a_choice_reserves_its_size(machine):
    machine.set(total=80 * GIB)
    picks = [script(machine, f"{PICK} --allow-shared --min-free 35G") for _ in range(3)]
    assert [one.returncode for one in picks] == [0, 0, 1]


def test_the_first_to_come_is_served_first_and_jobs_shows_the_queue(machine, start):
    holder = start("--count", 1)
    running(holder)
    first = queued(start("--count", 1, "--wait", "2m"), "1st in the queue")
    second = queued(
        start("--count", 1, "--wait", "2m"), "2nd in the queue for 1 GPU (GPU 0: leased"
    )
    run = machine.run("jobs", "--format", "json")
    assert [
        (job["pids"], job["name"], job["state"], job["place"]) for job in run.report["jobs"]
    ] == [
        ([holder.pid], "sh", "leased", None),
        ([first.pid], "sh", "waiting", 1),
        ([second.pid], "sh", "waiting", 2),
    ]
    assert run.faults == {}
    holder.stdin.close()
    running(first)
    assert any("1st in the queue" in line for line in second.stderr)


@slow
def test_a_large_request_is_not_starved(machine, start):
    machine.gpus(4)
    holders = [start("--count", 1) for _ in range(2)]
    list(map(running, holders))
    large = queued(start("--count", 4, "--wait", "2m"))
    small = queued(start("--count", 1, "--wait", "2m"))
    assert f"kept for PID {large.pid}" in machine.run("pick", *LOOK).text
    for holder in holders:
        holder.stdin.close()
    assert running(large) == "0,1,2,3"
    large.stdin.close()
    running(small)


@slow
def test_only_rivals_wait_for_each_other(machine, start):
    machine.gpus(3)
    running(start("--count", 1, "--gpu", 0))
    queued(start("--count", 2, "--gpu", "0,1", "--wait", "2m"))
    assert running(start("--count", 1)) == "2"


@slow
def test_a_waiter_that_a_fault_has_stranded_holds_up_nobody(machine, start):
    machine.gpus(2)
    machine.set(0, ecc_uncorrected=1)
    queued(start("--count", 2, "--wait", "2m"))
    assert running(start("--count", 1)) == "1"


@slow
def test_a_job_divides_its_lease_in_spite_of_the_queue(machine, start):
    inner = shlex.join([*COMMAND, "run", *LOOK, "--count", "1", "/bin/echo", "inside"])
    outer = start("--count", 1, command=("/bin/sh", "-c", f"echo; read _; {inner}; :"))
    running(outer)
    queued(start("--count", 1, "--wait", "2m"))
    outer.stdin.close()
    assert running(outer) == "inside"


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_that_is_killed_or_stopped_blocks_nobody(machine, start, number):
    machine.gpus(2)
    running(start("--count", 1))
    first, second = (queued(start("--count", n, "--wait", "2m")) for n in (2, 1))
    first.send_signal(number)
    assert running(second) == "1"


@slow
def test_gates_and_pickers_stand_in_one_queue(machine, start):
    machine.job()
    how = [("--require-idle",), ("--count", 1), ("--require-idle",)]
    jobs = [
        queued(start(*options, "--wait", "2m"), f"{place} in the queue for 1 GPU (GPU 0: in use)")
        for options, place in zip(how, ("1st", "2nd", "3rd"), strict=True)
    ]
    machine.end_jobs()
    for job in jobs:
        running(job)
        job.stdin.close()


@slow
def test_a_long_queue_leaves_the_driver_alone(machine, start):
    running(start("--count", 1))
    assert start("--count", 1, "--wait", 6).wait() == 125
    looks = {pid for pid, _ in machine.calls("nvmlInitWithFlags")}
    assert len(looks) == 3  # the job's, and the waiter's first and last


@slow
def test_names_that_are_forged_or_stale_do_no_harm(machine):
    uuid, now, stranger = machine.uuid(0), int(time.monotonic() * 1000), f"1.{os.getpid()}"
    names = [
        *(f"wait/0/{stranger}/{terms}" for terms in (f"1/0/{now - 6000}", f"1/0/{now + 10**9}")),
        f"wait/0/{stranger}/on/{uuid}",
        *(f"pick/{uuid}/sole/{stranger}/0/{at}" for at in (now - 61_000, now + 10**9)),
        f"size/{uuid}/{stranger}/{'9' * 25}",
        f"lease/{uuid}/shared/1.{'9' * 25}",
        "lease/\n\x1b[2J/sole/1.1",
    ]
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(bind(name))
        run = machine.run("run", *LOOK, "--count", 1, "/bin/sh", "-c", "echo $GPUDOCTOR_LEASE")
        assert run.code == 0
        namespace = run.out.partition(".")[0]
        for pid in range(4_200_000, 4_200_300):
            for name in (f"size/{uuid}/%s/9999999", f"lease/{uuid}/shared/%s"):
                stack.enter_context(bind(name % f"{namespace}.{pid}"))
        assert "0 MiB is free beside the 15.5 GiB" in machine.run("pick", "--allow-shared").text
        assert len(machine.run("jobs", "--format", "json").report["jobs"]) == 128


@slow
def test_the_actions_lease_lasts_until_its_ci_job_ends(machine, tmp_path):
    machine.gpus(2)
    (worker := tmp_path / "Runner.Worker").symlink_to("/bin/sh")
    files = {f"GITHUB_{name}": str(tmp_path / name) for name in ("OUTPUT", "STEP_SUMMARY", "ENV")}
    step = f"{sys.executable} -m gpudoctor.hooks.github >/dev/null"
    later = shlex.join([*COMMAND, "run", *LOOK, "--require-idle", "/bin/echo", "ours"])
    with subprocess.Popen(
        [worker, "-c", f"{step}; {step}; {later}; read _"],
        env=machine.env | files | {"GATE_COUNT": "1", "GATE_LEVEL": "passive"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        assert job.stdout.readline() == b"ours\n"
        assert re.findall("gpus=(.*)", (tmp_path / "OUTPUT").read_text()) == ["0", "1"]
        assert machine.run("pick", *LOOK).text.count(f"leased to PID {job.pid} ") == 2
    assert machine.run("pick", *LOOK, "--count", 2).code == 0
