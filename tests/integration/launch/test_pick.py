import json
import signal
import subprocess
import sys

import pytest

from tests.support.driving import GIB, MIB, is_running, wait_until
from tests.support.machine import mig_unit
from tests.support.terminal import Terminal

slow = pytest.mark.slow


def picked(machine, *options):
    run = machine.run("pick", *options)
    assert run.code == 0, run.text
    return run.out.strip()


def loaded(machine):
    return {unit for _, unit in machine.calls("cuMemAlloc_v2")}


def test_only_as_many_are_tested_as_are_needed(machine):
    machine.gpus(4)
    assert picked(machine, "--level", "passive") == "0"
    assert loaded(machine) == set()
    assert picked(machine, "--count", 2) == "1,2"  # the first choice is kept
    assert loaded(machine) == {1, 2}


@slow
@pytest.mark.parametrize(
    "spoil",
    [
        lambda machine: machine.job(leave_mib=64),
        lambda machine: machine.job(mib=1),
        lambda machine: machine.ghost(),
        lambda machine: machine.set(0, ecc_uncorrected=3),
        lambda machine: machine.set(0, corrupt_offset=4096),
        lambda machine: machine.set(0, hang_cuDevicePrimaryCtxRetain=1),
    ],
    ids=["filled", "small job", "ghost", "ECC", "bad memory", "hang"],
)
def test_a_bad_gpu_0_gives_gpu_1(machine, spoil):
    machine.gpus(2)
    spoil(machine)
    assert picked(machine, "--timeout", 6) == "1"


@slow
def test_a_lost_gpu_makes_numbers_uncertain(machine):
    machine.gpus(2)
    machine.set(0, lost=1)
    assert picked(machine) == machine.uuid(1)


@slow
def test_different_models_get_uuids_unless_cuda_counts_by_bus(machine):
    machine.gpus(2)
    machine.set(1, name="Another GPU")
    assert picked(machine, "--level", "passive") == machine.uuid(0)
    machine.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    assert picked(machine, "--level", "passive") == "1"


@slow
def test_numbers_that_cuda_reads_otherwise_are_not_printed(machine):
    machine.gpus(2)
    machine.set(fastest_last=1)
    assert picked(machine) == machine.uuid(0)


@slow
def test_it_keeps_within_what_the_caller_may_see(machine):
    machine.gpus(4)
    machine.env["CUDA_VISIBLE_DEVICES"] = "3,2"
    assert picked(machine, "--count", 2) == "2,3"
    run = machine.run("pick", "--count", 3, "--wait", "1h")
    assert (run.code, run.out) == (1, "")
    assert "3 GPUs wanted, but only 2 here" in run.text


@slow
def test_a_desktop_does_not_take_a_gpu(machine):
    desktop = machine.job(monitor=True, name="Xorg")
    machine.set(display=1, graphics=f"{desktop.pid} {300 * MIB}", used=300 * MIB)
    assert picked(machine) == "0"


def test_too_few_says_why_for_each(machine):
    machine.gpus(4)
    job = machine.job(name="a\x1b[2Jb")
    machine.set(1, ecc_uncorrected=1)
    machine.set(2, total=4 * GIB)
    run = machine.run("pick", "--count", 2, "--min-free", "8g")
    assert (run.code, run.out) == (1, "")
    assert f"GPU 0: in use by PID {job.pid} (a\\x1b[2Jb," in run.text
    assert "GPU 1: ecc-uncorrectable" in run.text
    assert "GPU 2: 3.5 GiB is free, but --min-free is 8.0 GiB" in run.text
    assert "GPU 3" not in run.text


@slow
def test_no_driver_is_too_few_and_no_answer_is_could_not_tell(machine):
    machine.set(fail_cuModuleLoadData=221)
    assert machine.run("pick").code == 3
    machine.without_driver()
    run = machine.run("pick")
    assert run.code == 1 and "driver-not-loaded" in run.text


@slow
def test_sharing_goes_by_utilisation_then_free_memory(machine):
    machine.gpus(4)
    for index, (utilisation, mib) in enumerate([(80, 100), (5, 4000), (5, 2000), (0, 15000)]):
        machine.job(gpu=index, mib=mib)
        machine.set(index, utilisation=utilisation)
    assert machine.run("pick").code == 1
    gpus = json.loads(picked(machine, "--allow-shared", "--format", "json"))["gpus"]
    assert [(gpu["index"], gpu["busy"]) for gpu in gpus] == [(2, True)]


@slow
def test_the_best_connected_are_preferred(machine):
    machine.gpus(6)
    for index, island in ((1, 1), (4, 1)):
        machine.set(index, island=island)
    for index in (2, 3, 5):
        machine.set(index, switch=1)
    assert picked(machine, "--count", 2, "--level", "passive") == "1,4"
    assert picked(machine, "--count", 3, "--level", "passive") == "2,3,5"


@slow
def test_a_pair_that_fails_nccl_is_passed_over(machine):
    machine.nccl(gpus=4, bad=(0, 1), fault="error", message="Transport failed")
    assert picked(machine, "--count", 2) != "0,1"


@slow
def test_one_mig_instance_but_several_only_when_asked(machine):
    machine.mig(0, slots=[0, 2])
    assert picked(machine) == machine.uuid(0, 0)
    refused = machine.run("pick", "--count", 2)
    assert refused.code == 1 and "--mig" in refused.text
    run = machine.run("pick", "--count", 2, "--mig")
    assert run.out.strip() == f"{machine.uuid(0, 0)},{machine.uuid(0, 2)}"
    assert "NCCL" in run.err


@slow
def test_instances_with_memory_of_their_own_come_first(machine):
    machine.mig(0, slots=[0, 1, 2, 3])
    for slot, parent in enumerate([5, 5, 6, 6]):
        machine.set(mig_unit(0, slot), gpu_instance=parent)
    expected = f"{machine.uuid(0, 0)},{machine.uuid(0, 2)}"
    assert picked(machine, "--count", 2, "--mig", "--level", "passive") == expected


@slow
def test_a_gpu_whose_use_cannot_be_read_is_not_called_free(machine):
    machine.set(total=-1, fail_nvmlDeviceGetComputeRunningProcesses_v3=4)
    run = machine.run("pick")
    assert (run.code, run.out) == (3, "")
    assert json.loads(picked(machine, "--allow-shared", "--format", "json"))["gpus"][0]["busy"]


@slow
def test_waiting_shows_a_status_and_ends_when_the_job_does(machine):
    machine.job()
    terminal = Terminal(machine, "pick", "--wait", "5m")
    terminal.answer("Waiting up to", "")
    machine.end_jobs()
    assert terminal.finish() == 0
    assert terminal.text.endswith("\x1b[K0\n")


@slow
def test_waiting_gives_up(machine):
    machine.job()
    run = machine.run("pick", "--wait", "1.5")
    assert (run.code, run.out, run.err.count("Waiting")) == (1, "", 1)


def test_a_trial_keeps_the_gpus_that_it_fits_on(machine):
    machine.gpus(2)
    machine.set(0, total=4 * GIB)
    machine.set(1, total=8 * GIB)
    trial = f"{sys.executable} -S tests/support/job.py --mib %d"
    assert picked(machine, "--trial", trial % 6000) == "1"
    run = machine.run("pick", "--trial", trial % 9000)
    assert run.code == 1 and run.text.count("the trial exited with 1: AssertionError") == 2


@slow
def test_a_trial_that_overruns_is_ended_with_its_children(machine, tmp_path):
    trial = f"/bin/sleep 300 & echo $! > {tmp_path}/pid; wait"
    run = machine.run("pick", "--level", "passive", "--timeout", 3, "--trial", trial)
    assert run.code == 1 and "did not end within 3 s" in run.text
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


@slow
@pytest.mark.parametrize(
    "options",
    ["--count 0", "--count -1", "--count two", "--count 1.5", "--min-free lots", "--min-free 20",
     "--wait never", "--trial no-such-program", "--trial=", "--format xml", "--nonsense"],
)  # fmt: skip
def test_nonsense_gets_one_line(machine, options):
    run = machine.run("pick", *options.split())
    assert (run.code, run.out, len(run.err.splitlines())) == (2, "", 1), run.err


@slow
def test_where_every_gpu_is_wanted_one_check_is_enough(machine):
    machine.gpus(2)
    assert machine.run("pick", "--count", 2).out == "0,1\n"
    assert len({pid for pid, _ in machine.calls("nvmlInitWithFlags")}) == 1
    assert sorted(unit for _, unit in machine.calls("cuDevicePrimaryCtxRetain")) == [0, 1]


@slow
def test_of_one_gpus_instances_only_the_chosen_one_is_tested(machine):
    machine.mig(0, [0, 1, 2])
    assert machine.run("pick").code == 0
    assert len(machine.calls("cuDevicePrimaryCtxRetain")) == 1


def test_the_only_gpu_is_refused_for_its_own_reason(machine):
    machine.set(wrong_unit="integer")
    run = machine.run("pick")
    assert (run.code, run.out) == (1, "") and "compute-mismatch" in run.text
    machine.set(wrong_unit="none")
    machine.job()
    run = machine.run("pick")
    assert (run.code, run.out) == (1, "") and "in use by" in run.text


def test_a_fault_of_the_node_stops_every_gate_alike(machine, tmp_path):
    machine.gpus(3)
    machine.write("/sys/devices/system/edac/mc/mc0/ue_count", "1\n")
    run = machine.run("pick")
    assert (run.code, run.out) == (1, "") and "this machine: host-hardware-error" in run.text
    for options in ([], ["--count", 2], ["--count", 3]):
        assert machine.run("run", *options, "/bin/true").code == 125
    assert action(machine, tmp_path, count="1") == (1, "verdict=unhealthy\ngpus=\n")
    assert picked(machine, "--ignore", "host-hardware-error") == "0"


@pytest.mark.parametrize("level", ["passive", "quick"])
def test_the_actions_verdict_is_that_of_the_gpus_that_it_picked(machine, tmp_path, level):
    machine.gpus(2)
    machine.set(0, ecc_uncorrected=1)
    assert action(machine, tmp_path, count="1", level=level) == (0, "verdict=healthy\ngpus=1\n")


def action(machine, folder, **inputs):
    variables = {f"GATE_{name.upper()}": value for name, value in inputs.items()}
    variables |= {"GITHUB_OUTPUT": f"{folder}/output", "GITHUB_STEP_SUMMARY": f"{folder}/summary"}
    command = [sys.executable, "-m", "gpudoctor.hooks.github"]
    done = subprocess.run(command, env=machine.env | variables, capture_output=True)
    return done.returncode, (folder / "output").read_text()


def test_nothing_of_a_trial_outlives_a_killed_gpudoctor(machine, tmp_path):
    daemon = (
        "import os, time; os.fork() and exit(); os.setsid(); print(os.getpid()); time.sleep(60)"
    )
    trial = f"{sys.executable} -uSc '{daemon}' >{tmp_path}/pid; /bin/sleep 60"
    process = machine.start("pick", "--level", "passive", "--trial", trial)
    pid = int(wait_until(lambda: (file := tmp_path / "pid").exists() and file.read_text()))
    process.kill()
    wait_until(lambda: not is_running(pid))
    assert machine.finish(process).code == -signal.SIGKILL
