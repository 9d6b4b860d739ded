import subprocess
import sys

import pytest

from gpudoctor.remediation.execute import Executor
from gpudoctor.remediation.plan import EndProcess, Plan
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.system.procfs import process
from tests.support.driving import GIB, is_running
from tests.support.terminal import Terminal


@pytest.mark.core
def test_only_the_ghosts_keepers_are_ended(machine, tools):
    live, monitor = machine.job(workers=1, detach=True), machine.job(monitor=True, workers=1)
    asked_if_available = machine.job(no_context=True, workers=1, detach=True)
    ghost = machine.ghost(mib=3584, workers=2)
    run = machine.run("fix", "--yes")
    assert run.code == 0
    assert "GPU 0 had 5.5 GiB in use, and now has 1.5 GiB." in run.out
    assert not any(map(is_running, ghost.workers))
    assert all(map(is_running, (live.pid, monitor.pid, *live.workers, *monitor.workers)))
    assert all(map(is_running, (asked_if_available.pid, *asked_if_available.workers)))
    assert (machine.folder / "syslog").read_text().count("sent SIGTERM") == 2


def test_with_no_ghost_there_is_nothing_to_do(machine, tools):
    job = machine.job(workers=1)
    run = machine.run("fix", "--kill-ghosts", "--yes")
    assert (run.code, is_running(job.workers[0])) == (0, True)


def test_memory_that_does_not_come_back_is_no_success(machine, tools):
    machine.ghost()
    machine.set(used=4 * GIB)
    run = machine.run("fix", "--kill-ghosts", "--yes")
    assert run.code == 1
    assert "came back" not in run.out


@pytest.mark.core
def test_a_reused_pid_is_not_signalled():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        step = EndProcess("End it", bystander.pid, process(bystander.pid).started - 1)
        executor = Executor(Privilege(may_ask=False), progress=print)
        executor.carry_out([Plan("ghosts", "Free it", steps=[step])])
        bystander.communicate(b"\n")
    assert (bystander.returncode, executor.done, executor.problems) == (0, [], [])


@pytest.mark.parametrize(
    "trouble",
    [{"fail_nvmlInitWithFlags": 999}, {"fail_nvmlDeviceGetComputeRunningProcesses_v3": 999}],
    ids=str,
)
def test_nvml_failing_during_the_prompt_is_no_repair(machine, tools, trouble):
    ghost = machine.ghost()
    terminal = Terminal(machine, "fix", "--kill-ghosts")
    terminal.answer("[y/N]", "")
    machine.set(**trouble)
    terminal.answer("", "y\n")
    assert terminal.finish() == (1 if is_running(ghost.workers[0]) else 3)
    assert "Repaired" not in terminal.text


def test_a_ghost_that_leaves_during_the_prompt_needs_no_repair(machine, tools):
    machine.ghost()
    terminal = Terminal(machine, "fix", "--kill-ghosts")
    terminal.answer("[y/N]", "")
    machine.end_jobs()
    terminal.answer("", "y\n")
    assert terminal.finish() == 0
    assert "no longer needed" in terminal.text and "Repaired" not in terminal.text


def test_a_test_that_cannot_run_afterwards_leaves_it_unverified(machine, tools):
    machine.ghost()
    machine.set(fail_cuModuleLoadData=221)
    assert machine.run("fix", "--kill-ghosts", "--yes").code == 3
