"""gpudoctor in the processes, signals and streams that other people leave it."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.driving import OLD_KERNEL, is_running, wait_until

pytestmark = pytest.mark.core
HOLD = ("/bin/sh", "-c", "echo; read _")


def ignore_sigchld():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def script(machine, text):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(text)]
    done = subprocess.run(command, env=machine.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def is_leased(machine):
    with open("/proc/net/unix") as sockets:
        return f"lease/{machine.uuid(0)}" in sockets.read()


@pytest.mark.parametrize("command", ["watch", "run"])
def test_with_sigchld_ignored_the_exit_code_is_kept_and_the_job_ignores_it_too(machine, command):
    job = "import signal; print(signal.getsignal(signal.SIGCHLD).name); raise SystemExit(7)"
    run = machine.run(command, sys.executable, "-c", job, preexec_fn=ignore_sigchld)
    assert (run.code, run.out) == (7, "SIG_IGN\n")


def test_with_sigchld_ignored_a_failed_step_is_a_failure(machine, tools):
    tools.replace("rmmod", "echo 'Module nvidia_uvm is in use' >&2; exit 1")
    run = machine.run("fix", "--reset-uvm", "--yes", preexec_fn=ignore_sigchld)
    assert (run.code, tools.changes) == (1, ["rmmod nvidia_uvm"])


def test_a_caller_that_ignores_sigchld_can_check_and_try(machine):
    machine.gpus(2)
    text = """
        import signal, gpudoctor
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(gpudoctor.check().verdict, gpudoctor.pick(fits=lambda gpu: gpu.index).visible_devices)
    """
    assert script(machine, text) == "healthy 1"


def test_forks_beside_a_threaded_check_keep_neither_its_lock_nor_its_pipes(machine):
    text = """
        import os, threading, time, gpudoctor
        check, reports, (hold, release) = gpudoctor.check, [], os.pipe()
        thread = threading.Thread(target=lambda: reports.append(check(timeout=60)))
        thread.start()
        while thread.is_alive():
            if os.fork() == 0:
                os.close(release), os.read(hold, 1), os._exit(0)
            time.sleep(0.01)
        reports.append(check())
        print(*(report.gpus[0].checks["memory"] for report in reports))
    """
    machine.set(delay_cuCtxSynchronize=30)
    assert script(machine, text) == "passed passed"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_trial_ends_all_of_the_trial(machine, tmp_path, number):
    note = tmp_path / "pid"
    trial = f"/bin/sleep 300 & echo $! > {note}; wait"
    process = machine.start("pick", "--level", "passive", "--trial", trial)
    pid = int(wait_until(lambda: note.exists() and note.read_text()))
    process.send_signal(number)
    assert (machine.finish(process).code, is_running(pid)) == (-number, False)


def test_with_its_streams_closed_run_keeps_the_lease_and_leaves_them_closed(machine, tmp_path):
    note = tmp_path / "open"
    job = (
        "import os, time; found = [os.path.exists(f'/proc/self/fd/{n}') for n in range(3)];"
        f"open({str(note)!r}, 'w').write(str(any(found))); time.sleep(300)"
    )
    command = ("run", "--count", 1, sys.executable, "-S", "-c", job)
    process = machine.start(*command, preexec_fn=lambda: os.closerange(0, 3))
    try:
        assert wait_until(lambda: note.exists() and note.read_text()) == "False"
        assert machine.run("pick", "--level", "passive").code == 1
    finally:
        process.kill()
        machine.finish(process)


@pytest.mark.parametrize("job", [(), ("/bin/sleep", "300")], ids=["alone", "with a job"])
def test_a_hang_up_still_leaves_the_report_of_watch(machine, tmp_path, job):
    process = machine.start("watch", "--report", f"json:{tmp_path}/r.json", *job)
    machine.wait_for_call("nvmlDeviceGetProcessUtilization")
    wait_until(lambda: process.send_signal(signal.SIGHUP) or process.poll() is not None)
    machine.finish(process)
    assert json.loads((tmp_path / "r.json").read_text())["watch"]["samples"] > 0


def test_ctrl_c_during_imports_is_quiet(machine, tmp_path):
    (tmp_path / "click.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    machine.env["PYTHONPATH"] += f":{tmp_path}"
    run = machine.run("check")
    assert (run.code, run.err) == (130, "")


@pytest.mark.parametrize("prefix", [(), OLD_KERNEL], ids=["pidfd", "no pidfd"])
def test_a_lease_ends_with_its_job(machine, prefix):
    job = machine.start("run", "--count", 1, *HOLD, stdin=subprocess.PIPE, prefix=prefix)
    job.stdout.readline()
    assert machine.run("pick", "--level", "passive").code == 1
    job.kill()  # and not yet reaped
    wait_until(lambda: not is_leased(machine))
    machine.finish(job)


def test_ghosts_are_ended_without_pidfd(machine, tools):
    ghost = machine.ghost()
    run = machine.run("fix", "--kill-ghosts", "--yes", prefix=OLD_KERNEL)
    assert (run.code, is_running(ghost.workers[0])) == (0, False), run.text
