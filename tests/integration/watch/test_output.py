"""`watch` reading the job's standard error, and what it makes of that and of its samples."""

import errno
import json
import os
import random
import signal
import subprocess
import sys

import pytest

from tests.support.driving import COMMAND, MIB, wait_until
from tests.support.terminal import Terminal
from tests.unit.logs.samples import BARE_OOM, SAMPLES

slow = pytest.mark.slow
PYTHON = [sys.executable, "-S", "-c"]
LEAK = """\
import ctypes, sys, time
cuda, made = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(made), 0), cuda.cuCtxSetCurrent(made)
for _ in range(18):
    cuda.cuMemAlloc_v2(ctypes.byref(made), ctypes.c_size_t(200 << 20))
    time.sleep(1)
print("the end", file=sys.stderr)
"""


def watch(machine, code, *arguments):
    file = machine.folder / "report.json"
    run = machine.run_quoting("watch", "--report", f"json:{file}", "--", *code, *arguments)
    run.report = json.loads(file.read_text())
    return run


def dying_of(machine, said, code=1):
    script = (
        f"import sys, time; time.sleep(2); print(sys.argv[1], file=sys.stderr); sys.exit({code})"
    )
    return watch(machine, PYTHON, script, said)


@slow
def test_the_jobs_error_is_explained_and_blames_no_gpu(machine):
    run = dying_of(machine, SAMPLES["fragments"][0])
    assert run.faults == {"memory-fragmentation": "error", "job-failed": "info"}
    assert (run.code, run.report["watch"]["blame"], run.gpu()["verdict"]) == (1, "job", "healthy")
    assert dying_of(machine, SAMPLES["fragments"][0], code=0).faults == {}
    assert "KeyError: 'x'" in dying_of(machine, "KeyError: 'x'").says("job-failed")


@slow
def test_a_neighbour_is_named_and_its_ranks_are_not_ours(machine):
    machine.ranks("0:14000")
    run = dying_of(machine, BARE_OOM)
    (use,) = run.report["watch"]["processes"]
    assert use["rank"] is None and run.report["watch"]["blame"] == "neighbour"
    assert any(f"PID {use['pid']}" in str(one) for one in run.report["findings"][:1])
    assert run.faults["gpu-occupied"] == "error"
    assert run.report["watch"]["limiting_gpu"] is None  # the job was never on it


@slow
def test_a_leak_is_said_while_the_job_runs(machine):
    run = watch(machine, PYTHON, LEAK)
    assert run.err.index("gpudoctor: memory-leak") < run.err.index("the end")
    facts = run.finding("memory-leak")["facts"]
    assert 150 * MIB < facts["bytes_per_second"] < 220 * MIB and 50 < facts["seconds_to_full"] < 90


@slow
def test_our_own_memory_test_is_not_the_jobs_peak(machine):
    machine.set(delay_cuMemFree_v2=700)
    run = watch(machine, COMMAND, "run", "--", "/bin/true")
    assert run.code == 0 and run.report["watch"]["gpus"][0]["peak_bytes"] < 600 * MIB


@slow
def test_bytes_arrive_unchanged_and_in_order(machine, tmp_path):
    data = random.Random(0).randbytes(6 << 20)
    (tmp_path / "data").write_bytes(data)
    script = (
        "import os, sys; file = open(sys.argv[1], 'rb')\n"
        "for n, part in enumerate(iter(lambda: file.read(4001), b'')): os.write(1 + n % 2, part)"
    )
    with open(tmp_path / "log", "wb") as log:
        arguments = ("watch", "--", *PYTHON, script, tmp_path / "data")
        assert machine.start(*arguments, stdout=log, stderr=subprocess.STDOUT).wait() == 0
    assert (tmp_path / "log").read_bytes()[: len(data)] == data


@slow
def test_a_terminal_stays_one(machine):
    script = "import os; os.write(2, b'%r a\\nb\\n' % os.isatty(2))"
    terminal = Terminal(machine, "watch", "--", *PYTHON, script)
    assert terminal.finish() == 0 and terminal.text.startswith("True a\nb\n")


@slow
@pytest.mark.parametrize("mishap", [signal.SIGSTOP, signal.SIGKILL])
def test_the_job_never_waits_for_watch(machine, tmp_path, mishap):
    script = "import os, sys; print(flush=True); input(); sys.stderr.write('x' * 9**7 * 2); print()"
    with open(tmp_path / "log", "wb") as log:
        tee = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log)
    with tee.stdin as pipe:
        process = machine.start("watch", "--", *PYTHON, script, stdin=subprocess.PIPE, stderr=pipe)
    process.stdout.readline()
    os.kill(process.pid, mishap)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "\n"
    wait_until(lambda: (tmp_path / "log").stat().st_size >= 2 * 9**7)
    process.send_signal(signal.SIGCONT)
    machine.finish(process)
    tee.wait()
    said = " ".join((tmp_path / "log").read_text()[2 * 9**7 :].split())
    assert mishap == signal.SIGKILL or "faster than it could be read" in said


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_file_stays_that_file_and_only_the_jobs_part_of_it_is_read(machine, tmp_path, mode):
    log, report = tmp_path / "log", tmp_path / "report.json"
    log.write_text("RuntimeError: CUDA error: uncorrectable ECC error encountered\n")
    script = (
        "import os, sys; os.fsync(1), os.fsync(2)\n"
        "assert os.path.samestat(os.fstat(2), os.stat(sys.argv[1]))\n"
        "sys.exit(sys.argv[2])"
    )
    with open(log, mode) as file:
        job = (*PYTHON, script, log, SAMPLES["fragments"][0])
        process = machine.start("watch", f"--report=json:{report}", *job, stdout=file, stderr=file)
    assert process.wait() == 1
    faults = {found["id"] for found in json.loads(report.read_text())["findings"]}
    assert faults == {"memory-fragmentation", "job-failed"}
    assert ": the job has a fault" in log.read_text() and "unhealthy" not in log.read_text()


def test_a_job_learns_that_its_output_cannot_be_written(machine):
    script = "import os\ntry: os.write(2, b'x')\nexcept OSError as error: os._exit(error.errno)"
    with open("/dev/full", "w") as full:
        process = machine.start("watch", "--", *PYTHON, script, stdout=full, stderr=full)
    assert process.wait() == errno.ENOSPC


@slow
def test_a_child_that_outlives_the_job_can_still_write(machine):
    script = "exec 3<&0; (read _ <&3; echo late >&2) &"
    process = machine.start("watch", "--", "/bin/sh", "-c", script, stdin=subprocess.PIPE)
    assert process.wait(60) == 0
    assert machine.finish(process, stdin="\n").err.endswith("late\n")


@pytest.mark.parametrize("options", ["--pid 4194305", "--pid 0", "--pid 1 /bin/true"])
def test_a_wrong_pid_gets_one_line(machine, options):
    run = machine.run("watch", *options.split())
    assert (run.code, len(run.err.splitlines())) == (125, 1)


@slow
@pytest.mark.parametrize(
    ("said", "settings", "words"),
    [
        ("{'loss': nan, 'epoch': 1}", {}, "passed the quick test"),
        ("step 9 Loss = tensor(nan)", {"ecc_uncorrected": 2}, "showed a fault"),
        ("loss: 0.3 grad_norm: nan loss_nan=0 loss: nano", {}, None),
    ],
)
def test_a_nan_loss_on_standard_output(machine, said, settings, words):
    machine.set(**settings)
    run = watch(machine, PYTHON, "import sys; print(sys.argv[1])", said)
    assert (run.code, run.out) == (0, f"{said}\n")
    assert words in run.text if words else "NaN" not in run.text
    assert bool(run.report["watch"]["nan_loss"]) == bool(words)


@slow
def test_a_job_that_sets_up_the_terminal_through_its_output_gets_single_keys(machine):
    script = "import os, tty; tty.setcbreak(1); os.write(1, b'up'); os._exit(os.read(0, 1)[0])"
    terminal = Terminal(machine, "watch", "--", *PYTHON, script)
    terminal.answer("up", "A")
    assert terminal.finish() == ord("A")


@slow
def test_binary_output_arrives_whole_and_is_not_read(machine):
    script = "import sys; sys.stdout.write('\\0' * (40 << 20) + 'loss: nan')"
    run = watch(machine, PYTHON, script)
    assert len(run.out) == (40 << 20) + 9 and "NaN" not in run.err and "output" not in run.err
