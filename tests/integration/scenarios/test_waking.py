"""Slow is not hung: GPUs that are waking, and a check that was paused."""

import os
import signal
import time

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.evidence import AbandonedWorker, Driver, Stall
from gpudoctor.model.host import Holder, PciGpu
from gpudoctor.report.load import parse_report
from tests.support.driving import ROOT
from tests.support.scenario import fires, spares


def hang_in_nvml_init(gpus, seconds, kept_awake=False, earlier=False):
    evidence = parse_report((ROOT / "tests/fixtures/report-v1-healthy.json").read_bytes())
    evidence.gpus, evidence.driver = [], Driver()
    evidence.host.pci = [PciGpu(f"0000:{n:02x}:00.0", "nvidia") for n in range(gpus)]
    nodes = [f"/dev/nvidia{n}" for n in range(gpus)] if kept_awake else []
    evidence.host.holders.holders = [Holder(9, "nvidia-persiste", "root", opened=nodes)]
    if earlier:
        evidence.abandoned = [AbandonedWorker(7, "gpudoctor:nvml", seconds)]
    else:
        evidence.stalls = [Stall("nvmlInit", "timed-out", seconds, abandoned=True)]
    return diagnose(evidence)


@pytest.mark.parametrize("earlier", [False, True], ids=["this check", "an earlier one"])
@pytest.mark.parametrize(
    ("gpus", "seconds", "kept_awake", "confidence"),
    [
        (8, 16, False, None),
        (8, 30, False, None),
        (8, 45, False, "likely"),
        (8, 90, False, "confirmed"),
        (1, 16, False, "likely"),
        (1, 29, False, "confirmed"),
        (8, 6, True, "likely"),
        (8, 16, True, "confirmed"),
    ],
)
def test_a_wait_is_weighed_against_the_gpus_to_wake(gpus, seconds, kept_awake, confidence, earlier):
    report = hang_in_nvml_init(gpus, seconds, kept_awake, earlier)
    found = [(finding.id, finding.confidence) for finding in report.findings]
    assert found == ([("driver-hung", confidence)] if confidence else [])
    if not confidence:
        assert report.verdict == "unknown"
        assert any("nvidia-smi -pm 1" in gap.why for gap in report.not_checked)


@spares("driver-hung")
def test_a_wake_that_takes_over_half_of_the_time(machine):
    machine.gpus(2)
    machine.set(persistent=0, delay_nvmlDeviceGetHandleByIndex_v2=7000)
    run = machine.check("--timeout", "13")
    assert "nvidia-smi -pm 1" in run.gaps["ECC errors of earlier jobs"]
    return run


@fires("driver-hung")
def test_one_gpu_that_stays_away_after_the_others_have_woken(machine):
    machine.gpus(4)
    machine.set(persistent=0)
    machine.set(2, hang_nvmlDeviceGetHandleByIndex_v2=1)
    return machine.check("--timeout", "6")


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


@spares("driver-hung", verdict="unknown")
def test_a_worker_that_someone_has_stopped(machine):
    machine.set(hang_cuCtxSynchronize=1)
    process = machine.start("check", "--format", "json", "--timeout", "4")
    os.kill(machine.wait_for_call("cuCtxSynchronize")[0], signal.SIGSTOP)
    return machine.finish(process)
