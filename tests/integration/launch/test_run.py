import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.driving import COMMAND, wait_until
from tests.support.terminal import Terminal

slow = pytest.mark.slow
SHOW = ("/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
HOLD = ("/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read _")


def hold(machine, *options, command=HOLD):
    """A job that has started, and its GPUs. Closing its input ends it."""
    job = machine.start("run", *options, "--", *command, stdin=subprocess.PIPE)
    return job, job.stdout.readline().strip()


@pytest.mark.core
def test_it_becomes_the_command_with_nothing_of_ours_left(machine):
    program = (
        "import json, os, sys; me = os.getpid();"
        "print(json.dumps([me, sys.stdin.read(), sys.argv[1:], len(os.listdir('/proc/self/fd')),"
        " open(f'/proc/{me}/task/{me}/children').read()]), flush=True); os._exit(42)"
    )
    command = (sys.executable, "-S", "-c", program, "--count", "a b")
    job = machine.start("run", "--count", 1, *command, stdin=subprocess.PIPE)
    run = machine.finish(job, stdin="input")
    assert (run.code, run.err) == (42, "")
    assert json.loads(run.out) == [job.pid, "input", ["--count", "a b"], 4, ""]


@pytest.mark.core
def test_a_faulty_gpu_keeps_the_command_from_starting(machine):
    machine.set(ecc_uncorrected=1)
    run = machine.run("run", "--", "/bin/echo", "started")
    assert (run.code, run.out) == (125, "") and "ecc-uncorrectable" in run.err


@slow
def test_signals_and_environment_are_as_a_shell_would_leave_them(machine):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        machine.env.pop(name, None)
    for command in (["/bin/grep", "^Sig[IB]", "/proc/self/status"], ["/usr/bin/env"]):
        direct = subprocess.check_output(command, env=machine.env, text=True)
        assert sorted(machine.run("run", *command).out.split("\n")) == sorted(direct.split("\n"))


@slow
def test_the_terminal_is_the_commands(machine):
    script = "test -t 0 && test -t 1 && echo ready && exec /bin/sleep 300"
    terminal = Terminal(machine, "run", "--count", 1, "/bin/sh", "-c", script)
    terminal.answer("ready", "\x03")
    assert terminal.finish() == -signal.SIGINT


@slow
@pytest.mark.parametrize(
    ("arrange", "options", "code"),
    [
        (lambda machine: machine.job(), "", 0),
        (lambda machine: machine.job(), "--require-idle", 125),
        (lambda machine: machine.job(leave_mib=64), "", 125),
        (lambda machine: (machine.set(compute_mode=3), machine.job()), "", 125),
        (lambda machine: machine.set(rows_pending=1), "", 0),
        (lambda machine: machine.set(rows_pending=1), "--strict", 125),
        (lambda machine: machine.set(rows_pending=1), "--strict --count 1", 125),
        (lambda machine: machine.set(fail_cuModuleLoadData=221), "", 125),
        (lambda machine: machine.set(fail_cuModuleLoadData=221), "--lenient --count 1", 0),
        (lambda machine: machine.set(rows_failed=1), "--ignore row-remap-failed --count 1", 0),
        (lambda machine: None, "--expect-gpus 2 --count 1", 125),
    ],
)
def test_the_gate(machine, arrange, options, code):
    arrange(machine)
    run = machine.run("run", *options.split(), "--", "/bin/echo", "started")
    assert (run.code, run.out) == (code, "" if code else "started\n"), run.err


@slow
def test_the_gate_can_wait_for_a_job_to_end(machine):
    machine.job()
    waiting = machine.start("run", "--require-idle", "--wait", "5m", "/bin/true")
    assert "1st in the queue for 1 GPU (GPU 0: in use)" in waiting.stderr.readline()
    machine.end_jobs()
    assert machine.finish(waiting).code == 0


@slow
def test_a_lease_holds_off_pick_and_check_but_not_its_own_job(machine):
    machine.gpus(2)
    job, visible = hold(machine, "--count", 1)
    check = machine.check()
    assert visible == "0" and machine.run("pick", "--allow-shared").out == "1\n"
    assert f"leased to PID {job.pid}" in check.says("gpu-occupied")
    assert [gpu["checks"]["memory"] for gpu in check.report["gpus"]] == ["skipped", "passed"]
    inside = machine.run("run", "--count", 1, *COMMAND, "check", "--format", "json")
    assert inside.faults == {} and inside.gpu(1)["checks"]["memory"] == "passed"
    machine.finish(job)


@slow
def test_a_job_can_divide_its_own_lease(machine):
    machine.gpus(3)
    part = f"{' '.join(COMMAND)} run --count 1 /bin/sh -c 'echo $CUDA_VISIBLE_DEVICES; read _' <&3"
    script = f"exec 3<&0; {part} & {part} & wait"
    job, first = hold(machine, "--count", 2, command=("/bin/sh", "-c", script))
    assert {first, job.stdout.readline().strip()} == {"0", "1"}
    machine.finish(job)


@slow
def test_sharers_share_with_each_other_only(machine):
    first, _ = hold(machine, "--count", 1, "--allow-shared")
    assert machine.run("run", "--count", 1, "--allow-shared", *SHOW).out == "0\n"
    assert machine.run("run", "--count", 1, *SHOW).code == 125
    machine.finish(first)


def test_a_lease_lasts_exactly_as_long_as_the_job(machine):
    """Neither closing every descriptor nor leaving a child behind changes that."""
    program = "import os; os.fork() or print(flush=True); os.closerange(3, 9999); os.read(0, 1)"
    job, _ = hold(machine, "--count", 1, command=(sys.executable, "-S", "-c", program))
    assert machine.run("pick", "--level", "passive").code == 1
    job.kill()
    assert machine.run("pick", "--level", "passive").code == 0
    machine.finish(job)


@slow
def test_two_that_each_want_most_of_the_gpus_take_turns(machine):
    machine.gpus(8)
    options = ("--count", 5, "--wait", "2m", "--timeout", 90)
    jobs = [machine.start("run", *options, *SHOW) for _ in range(2)]
    runs = list(map(machine.finish, jobs))
    assert [(run.code, len(run.out.split(","))) for run in runs] == [(0, 5)] * 2


@slow
def test_commands_that_cannot_run_exit_as_in_a_shell(machine, tmp_path):
    (script := tmp_path / "script").write_text("exit 7\n")
    cases = {"no-such-program": 127, "": 127, script: 126, tmp_path: 126}
    assert {name: machine.run("run", "--", name).code for name in cases} == cases
    assert machine.calls("nvmlInitWithFlags") == []
    script.chmod(0o755)
    assert machine.run("run", "--", script).code == 7


@slow
@pytest.mark.parametrize(
    "options", ["", "--count 1 --", "--count x /bin/true", "--mig /bin/true", "--what /bin/true"]
)
def test_nonsense_gets_one_line(machine, options):
    run = machine.run("run", *options.split())
    assert (run.code, run.out, len(run.err.splitlines())) == (125, "", 1), run.err


@slow
def test_leases_touch_no_file(machine, tmp_path):
    """So there is no lock file for another user to plant."""
    audit = (
        "import os, sys\n"
        "def hook(event, details):\n"
        "    writes = event == 'open' and details[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)\n"
        "    if writes and details[0] != '/dev/null' and not isinstance(details[0], int):\n"
        "        print('wrote', details[0], flush=True)\n"
        "sys.addaudithook(hook)\n"
        "from gpudoctor.cli import main\n"
        "main()\n"
    )
    command = [sys.executable, "-B", "-c", audit, "run", "--count", "1", *SHOW]
    assert subprocess.check_output(command, env=machine.env, text=True) == "0\n"
    wait_until(lambda: machine.uuid(0) not in os.popen("cat /proc/net/unix").read())
