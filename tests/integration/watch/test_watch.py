import json
import os
import signal
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import jsonschema
import psutil
import pytest

from tests.support.driving import MIB, RANKS, ROOT, wait_until
from tests.support.terminal import Terminal

slow = pytest.mark.slow
SAMPLE = "nvmlDeviceGetUtilizationRates"
JOB = """\
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
def context(gpu):
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(made := ctypes.c_void_p()), gpu)
    cuda.cuCtxSetCurrent(made)
"""


class Watch:
    """A watch whose job runs until `finish`."""

    def __init__(self, machine, *command, options=()):
        self.machine, self.file = machine, machine.folder / "report.json"
        arguments = (*options, "--report", f"json:{self.file}", "--", *command)
        self.process = machine.start("watch", *arguments, stdin=subprocess.PIPE)

    def sample(self):
        """Until the job has said that it is up, and for several samples more."""
        self.said = self.process.stdout.readline()
        count = len(self.machine.calls(SAMPLE))
        self.machine.wait_for_call(SAMPLE, count + 14)
        return self

    def finish(self):
        self.run = self.machine.finish(self.process)
        self.run.report = json.loads(self.file.read_text())
        return self.run, self.run.report["watch"]


@slow
def test_peaks_for_each_gpu_and_rank_the_limit_and_the_finding(machine, tmp_path):
    machine.gpus(2)
    machine.set(utilisation=80)
    stranger = machine.job(gpu=1, mib=100)
    plot = ("--plot", tmp_path / "memory.svg")
    run, watch = Watch(machine, *RANKS, "0:6000", "1:4000,0:0", options=plot).sample().finish()
    assert (run.code, run.out, watch["limiting_gpu"], watch["blame"]) == (0, "", 0, "none")
    assert [gpu["peak_bytes"] // MIB for gpu in watch["gpus"]] == [7024, 5124]
    uses = [(p["rank"], p["gpu"], p["peak_bytes"] // MIB, p["in_job"]) for p in watch["processes"]]
    assert uses == [
        (0, 0, 6512, True),
        (1, 0, 512, True),
        (1, 1, 4512, True),
        (None, 1, 612, False),
    ]
    assert watch["processes"][0]["peak_utilisation"] == watch["gpus"][0]["mean_utilisation"] == 80
    assert run.faults["stray-context"] == "warning" and "GPU 0 limits the job" in run.text
    assert str(stranger.pid) in (picture := (tmp_path / "memory.svg").read_text())
    assert ElementTree.fromstring(picture).tag.endswith("svg")
    jsonschema.validate(run.report, json.loads((ROOT / "docs/report.schema.json").read_text()))
    assert machine.run("explain", machine.folder / "report.json").out == run.err


@slow
@pytest.mark.parametrize(
    ("mishap", "blame", "words"),
    [
        (lambda machine: None, "job", "passed a test"),
        (lambda machine: machine.xid(31, age=0), "job", "made a fault"),
        (lambda machine: machine.xid(62, age=9000), "job", "passed a test"),
        (lambda machine: machine.xid(94, age=0), "machine", "Xid 94 came during the run"),
        (lambda machine: machine.set(ecc_uncorrected=2), "machine", "ecc-uncorrectable"),
        (lambda machine: machine.job(), "unknown", "could be tested in full"),
    ],
)
def test_whose_fault_a_failure_was(machine, mishap, blame, words):
    watch = Watch(machine, "/bin/sh", "-c", "echo; read _; exit 9")
    machine.wait_for_call(SAMPLE, 3)
    mishap(machine)
    run, figures = watch.finish()
    assert (run.code, figures["blame"]) == (9, blame) and words in figures["blame_reason"]


@slow
def test_one_bad_gpu_does_not_explain_a_job_that_used_none(machine):
    machine.gpus(2)
    machine.set(1, ecc_uncorrected=1)
    assert Watch(machine, "/bin/false").finish()[1]["blame"] == "unknown"


@slow
def test_a_ghost_that_the_job_left(machine):
    watch = Watch(machine, sys.executable, "-S", "tests/support/job.py", "--workers=1").sample()
    psutil.Process(int(watch.said)).kill()
    wait_until(watch.file.exists)
    run, _ = watch.finish()
    assert (run.code, run.faults) == (137, {"ghost-memory": "error", "job-failed": "info"})


@slow
def test_signals_reach_the_job_once(machine):
    script = "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo; while :; do /bin/sleep 0.05; done"
    watch = Watch(machine, "/bin/sh", "-c", script)
    watch.process.stdout.readline()
    watch.process.send_signal(signal.SIGUSR1)
    assert watch.process.stdout.readline() == "usr1\n"
    watch.process.terminate()
    run, figures = watch.finish()
    assert (run.code, run.out, figures["blame"]) == (7, "", "none")
    counter = "import signal, time; n = []; signal.signal(2, lambda *_: n.append(1)); print('up');"
    counter += "\nwhile not n: time.sleep(0.01)\ntime.sleep(0.5); exit(40 + len(n))"
    terminal = Terminal(machine, "watch", sys.executable, "-c", counter)
    terminal.answer("up", "\x03")
    assert terminal.finish() == 41


@pytest.mark.parametrize("own_group", ["", "os.setpgid(0, 0)"], ids=["our group", "its own"])
def test_a_signal_to_the_process_group_arrives_once(machine, own_group):
    counter = f"""if True:
        import os, signal
        {own_group}
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
        print(flush=True)
        while (number := signal.sigwait([signal.SIGUSR1, signal.SIGTERM])) != signal.SIGTERM:
            print(number.name, flush=True)
    """
    process = machine.start("watch", sys.executable, "-c", counter, start_new_session=True)
    process.stdout.readline()
    machine.wait_for_call(SAMPLE)
    os.killpg(process.pid, signal.SIGUSR1)
    assert process.stdout.readline() == "SIGUSR1\n"
    process.terminate()  # to `watch` alone, which passes it on after any second SIGUSR1
    assert (process.stdout.read(), machine.finish(process).code) == ("", 0)


@slow
def test_a_hung_or_missing_driver_does_not_hold_the_job(machine):
    watch = Watch(machine, "/bin/sh", "-c", "read _; exit 0", options=("--timeout", 2))
    machine.wait_for_call(SAMPLE, 3)
    machine.set(hang_nvmlDeviceGetMemoryInfo_v2=1)
    run, _ = watch.finish()
    assert run.code == 0 and "did not return" in run.gaps["some samples"]
    machine.without_driver()
    assert machine.run("watch", "/bin/echo", "ran").out == "ran\n"


@slow
def test_in_a_container_it_says_what_it_cannot_attribute(machine):
    machine.container()
    machine.set(hide_processes=1)
    run, watch = Watch(machine, *RANKS, "0:3000").sample().finish()
    assert watch["gpus"][0]["unattributed_bytes"] == 3512 * MIB and watch["limiting_gpu"] == 0
    assert "PIDs" in run.gaps["whose 3.4 GiB of GPU 0's peak was"]


@slow
def test_with_no_command_a_live_table_until_ctrl_c(machine):
    job = machine.job(mib=2000)
    terminal = Terminal(machine, "watch")
    terminal.answer(f"{job.pid}: 2,512", "\x03")
    assert terminal.finish() == 0 and "Peak MiB" in terminal.text
    run = machine.run("watch", "--duration", "1", "--format", "json")
    assert run.report["watch"]["seconds"] == 1 and run.report["watch"]["exit_code"] is None


@pytest.fixture
def traced(machine, tmp_path):
    """Runs a script with a framework and a sitecustomize of its own."""
    machine.gpus(3)
    machine.install("libcupti.so.13")
    (site := tmp_path / "site-packages").mkdir()
    (site / "torch.py").write_text(JOB)
    (site / "sitecustomize.py").write_text("import builtins; builtins.CUSTOM = 'kept'")
    machine.env["PYTHONPATH"] += f":{site}"

    def run(body):
        (script := tmp_path / "tráin.py").write_text(textwrap.dedent(body))
        command = ("/usr/bin/env", "RANK=2", sys._base_executable, script)
        watch = Watch(machine, *command, options=["--trace"]).sample()
        assert watch.said == "kept\n"
        return watch.finish()

    return run


@slow
def test_the_trace_names_the_line_in_threads_and_children(traced):
    run, watch = traced("""\
        import ctypes, subprocess, sys, threading, torch
        def helper():
            torch.context(0)
        if sys.argv[1:]:
            sys.exit(torch.context(1))
        subprocess.run([sys.executable, __file__, "child"])
        (thread := threading.Thread(target=helper)).start(), thread.join()
        torch.context(2)
        torch.cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8 << 30))
        print(CUSTOM, flush=True), sys.stdin.read()
    """)
    assert sorted((one["gpu"], one["line"]) for one in watch["contexts"]) == [
        (0, 3),
        (1, 5),
        (2, 8),
    ]
    assert "made a 512 MiB context on GPU 0 at" in run.says("stray-context")
    assert "tráin.py:3, torch.context(0)" in run.says("stray-context")


@slow
@pytest.mark.parametrize(
    ("spoil", "why"), [({"fail_cuptiSubscribe": 39}, "another tool"), ({}, "not found")]
)
def test_without_cupti_it_says_so_and_the_job_runs(machine, traced, spoil, why):
    machine.set(**spoil)
    for suffix in () if spoil else ("", ".12", ".13"):
        machine.uninstall(f"libcupti.so{suffix}")
    run, watch = traced(
        "import sys, torch; torch.context(0); print(CUSTOM, flush=True); sys.stdin.read()"
    )
    assert (run.code, watch["contexts"]) == (0, []) and why in run.gaps["the trace"]
    assert "through torch" in run.gaps["what fills its memory"]


@slow
def test_the_context_manager(machine):
    machine.gpus(2)
    program = (
        f"import gpudoctor, subprocess\nwith gpudoctor.monitor() as use:\n"
        f"    job = subprocess.Popen({[*RANKS, '1:3000']}, stdin=-1, stdout=-1); "
        "job.stdout.readline()\n"
        "print([gpu.peak_bytes >> 20 for gpu in use.gpus], use.processes[0].in_job)"
    )
    out = subprocess.check_output([sys.executable, "-c", program], env=machine.env, text=True)
    assert out == "[0, 3512] True\n"


@slow
@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--trace", 125),
        ("--plot x.gif", 125),
        ("--plot /no/x.png", 125),
        ("--duration 0", 125),
        ("nothing", 127),
    ],
)
def test_nonsense_gets_one_line(machine, options, code):
    run = machine.run("watch", *options.split())
    assert (run.code, run.out, len(run.err.splitlines())) == (code, "", 1)


@slow
def test_a_census_reaches_the_table_the_picture_and_the_schema_without_a_secret(machine, tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import json, os, sys\n"
        "def load(): return fetch(token='hf_" + "aB3" * 12 + "')\n"
        "line = {'file': __file__, 'line': 2, 'bytes': 1 << 30}\n"
        "census = dict(moment='step', time=0, uuid=sys.argv[1], memory={'weights': 1 << 31},\n"
        "    peak=3 << 30, peak_reserved=3 << 30, needs={}, lines=[line])\n"
        "with open(f\"{os.environ['GPUDOCTOR_TRACE']}/{os.getpid()}.memory\", 'w') as file:\n"
        "    json.dump({'censuses': [census]}, file)\n"
    )
    uuid = machine.check("--level", "passive").gpu()["uuid"][4:].replace("-", "")
    options = ("--trace", "--plot", tmp_path / "memory.svg")
    run, watch = Watch(machine, sys.executable, "-S", script, uuid, options=options).finish()
    assert watch["processes"][0]["memory"]["activations"] == 1 << 30
    assert "2.00 0.00 0.00 0.00 1.00 0.00 ?" in run.text and "job.py:2, def load()" in run.text
    assert "aB3aB3" not in run.err + json.dumps(run.report)
    assert "optimizer state" in (tmp_path / "memory.svg").read_text()
    jsonschema.validate(run.report, json.loads((ROOT / "docs/report.schema.json").read_text()))
