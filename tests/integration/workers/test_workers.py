import os
import signal

import pytest

from tests.support.driving import is_running, wait_until

pytestmark = pytest.mark.core


def workers_of(machine):
    return {pid for call in ("cuInit", "nvmlInitWithFlags") for pid, _ in machine.calls(call)}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_an_interrupted_check(machine, number):
    machine.set(hang_cuCtxSynchronize=1)
    process = machine.start("check")
    machine.wait_for_call("cuCtxSynchronize")
    process.send_signal(number)
    run = machine.finish(process)
    assert run.code == (130 if number == signal.SIGINT else -number)
    assert len(workers_of(machine)) == 2
    wait_until(lambda: not any(map(is_running, workers_of(machine))))


def test_workers_hold_none_of_the_callers_pipes(machine):
    machine.set(hang_cuInit=1)
    process = machine.start("check")
    pid, _ = machine.wait_for_call("cuInit")
    ours = {
        os.readlink(f"/proc/self/fd/{pipe.fileno()}") for pipe in (process.stdout, process.stderr)
    }
    theirs = {os.readlink(f"/proc/{pid}/fd/{name}") for name in os.listdir(f"/proc/{pid}/fd")}
    machine.set(hang_cuInit=0)
    assert machine.finish(process).code == 0
    assert not ours & theirs


def test_workers_import_nothing_from_the_working_directory(machine, tmp_path):
    (tmp_path / "pynvml.py").write_text("raise SystemExit('imported from the working directory')")
    machine.env["PYTHONPATH"] += ":."
    assert machine.check(cwd=tmp_path).code == 0


def test_a_worker_that_someone_kills_is_unknown_not_a_fault(machine):
    machine.set(hang_cuCtxSynchronize=1)
    process = machine.start("check", "--format", "json")
    os.kill(machine.wait_for_call("cuCtxSynchronize")[0], signal.SIGKILL)
    run = machine.finish(process)
    assert (run.code, run.faults) == (3, {})


def test_two_checks_at_once_take_turns(machine):
    machine.gpus(2)
    machine.set(delay_cuCtxSynchronize=60)
    processes = [machine.start("check", "--format", "json", "--require-idle") for _ in range(2)]
    for run in map(machine.finish, processes):
        assert (run.code, run.faults) == (0, {})
        assert all(gpu["verified_bytes"] > 14.8 * 2**30 for gpu in run.report["gpus"])


def test_a_passive_check_does_not_take_another_check_for_a_job(machine):
    machine.set(hang_cuDevicePrimaryCtxRelease_v2=1)
    process = machine.start("check")
    machine.wait_for_call("cuDevicePrimaryCtxRelease_v2")
    run = machine.check("--level", "passive", "--require-idle", "--min-free", "10G")
    machine.set(hang_cuDevicePrimaryCtxRelease_v2=0)
    assert machine.finish(process).code == 0
    assert (run.code, run.faults) == (0, {})
