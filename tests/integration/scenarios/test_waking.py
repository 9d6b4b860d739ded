"""Slow is not hung: GPUs that are waking, and a check that was paused."""

import os
import signal
import time

import pytest

from tests.support.scenario import fires, spares

slow = pytest.mark.slow


@slow
@spares("driver-hung")
def test_a_wake_that_takes_over_half_of_the_time(machine):
    machine.gpus(2)
    machine.set(persistent=0, delay_nvmlDeviceGetHandleByIndex_v2=7000)
    run = machine.check("--timeout", "13")
    assert "nvidia-smi -pm 1" in run.gaps["ECC errors of earlier jobs"]
    return run


@slow
@fires("driver-hung")
def test_one_gpu_that_stays_away_after_the_others_have_woken(machine):
    machine.gpus(4)
    machine.set(persistent=0)
    machine.set(2, hang_nvmlDeviceGetHandleByIndex_v2=1)
    return machine.check("--timeout", "6")


@slow
@spares("driver-hung")
@pytest.mark.parametrize("with_workers", [False, True], ids=["ctrl-z", "scontrol suspend"])
def test_a_check_that_is_paused_past_its_deadline(machine, with_workers):
    machine.set(hang_cuCtxSynchronize=1)
    process = machine.start("check", "--format", "json", "--timeout", "5")
    worker, _ = machine.wait_for_call("cuCtxSynchronize")
    paused = [process.pid, worker] if with_workers else [process.pid]
    for pid in paused:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(5.5)
    for pid in paused:
        os.kill(pid, signal.SIGCONT)
    machine.set(hang_cuCtxSynchronize=0)
    return machine.finish(process)


@slow
@spares("driver-hung", verdict="unknown")
def test_a_worker_that_someone_has_stopped(machine):
    machine.set(hang_cuCtxSynchronize=1)
    process = machine.start("check", "--format", "json", "--timeout", "4")
    os.kill(machine.wait_for_call("cuCtxSynchronize")[0], signal.SIGSTOP)
    return machine.finish(process)
