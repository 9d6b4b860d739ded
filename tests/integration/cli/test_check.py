import json
import subprocess
import sys

import jsonschema
import pynvml
import pytest

from tests.support.driving import ROOT
from tests.support.terminal import Terminal

pytestmark = pytest.mark.core
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())


def test_a_healthy_run_is_a_row_a_gpu_and_what_was_proved(machine):
    machine.nccl(gpus=2)
    run = machine.run("check")
    headline, table, passes, *gaps = run.out.strip().split("\n\n")
    assert ": healthy (quick check" in headline
    assert [row.split()[0] for row in table.splitlines()] == ["GPU", "0", "1"]
    assert table.count("14.8 GiB verified") == 2
    too_old = ["Not checked: pending repairs (the driver or pynvml is too old)."]
    assert gaps == ([] if hasattr(pynvml, "nvmlDeviceGetRepairStatus") else too_old)
    assert (run.code, run.err) == (0, "")
    assert passes.startswith("Proved on every SM: tensor cores (bf16,")
    assert passes.endswith("\nNCCL 2.28.9: a barrier and an all-reduce passed on 2 ranks.")
    assert len(machine.calls("cuInit")) == 1 + 2  # once for both GPUs, then once a rank
    assert machine.check().gaps["NVLink"] == "not supported"


def test_a_troubled_node_fits_80_columns_and_the_schema(machine, tmp_path):
    machine.gpus(4)
    machine.set(name="NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", total=180 << 30)
    machine.mig(3, slots=[0, 2])
    machine.job(name="\x1b[2J\x1b]0;x\x07\nERR")
    machine.set(2, lost=1)
    machine.xid(31, "pid=1, name=\\x1b[31m\\xc2\\x9b, " + "fault " * 30)
    saved = tmp_path / "report.json"
    run = machine.run("check", "--report", f"json:{saved}", "--report", f"table:{tmp_path}/table")
    assert max(map(len, run.out.splitlines())) <= 80
    assert all(letter.isprintable() for letter in run.out.replace("\n", ""))
    assert r"\x1b[2J" in run.out
    assert (tmp_path / "table").read_text() == run.out
    jsonschema.validate(json.loads(saved.read_text()), SCHEMA)
    again = machine.run("explain", saved, env={"PYTHONPATH": str(ROOT)})
    assert (again.out, again.code) == (run.out, run.code)


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_only_on_a_willing_terminal(machine, variables, coloured):
    machine.env |= {"TERM": "xterm", "GPUDOCTOR_LEVEL": "passive", **variables}
    terminal = Terminal(machine, "check")
    assert terminal.finish() == 0
    assert ("\x1b[" in terminal.text) == coloured
    assert "looked at only" in terminal.text
    assert not machine.calls("cuInit")


@pytest.mark.parametrize(
    ("settings", "options", "code"),
    [
        ({"rows_pending": 1}, ["--strict"], 1),
        ({"rows_failed": 1}, ["--lenient"], 1),
        ({"fabric_state": 1}, ["--lenient"], 0),
        ({"fail_nvmlDeviceGetCount_v2": 999}, [], 3),
        (
            {"rows_failed": 1, "rows_pending": 1},
            ["--strict", "--ignore", "row-remap-failed, row-remap-pending"],
            0,
        ),
    ],
)
def test_exit_codes(machine, settings, options, code):
    machine.set(**settings)
    assert machine.check("--level", "passive", *options).code == code


def test_gpu_takes_numbers_uuids_and_mig_ids_and_leaves_the_rest_alone(machine):
    machine.gpus(4)
    machine.mig(2, slots=[1, 4])
    machine.set(3, breaks_init=999, rows_failed=1)
    run = machine.check("--gpu", f"0, {machine.uuid(1)[:12]}", "--gpu", machine.uuid(2, 4))
    assert (run.code, [gpu["index"] for gpu in run.report["gpus"]]) == (0, [0, 1, 2])
    assert [one["uuid"] for one in run.gpu(2)["mig"]] == [machine.uuid(2, 4)]


@pytest.mark.parametrize("level", ["passive", "quick"])
def test_cuda_ordinals_are_not_taken_for_nvml_indices(machine, level):
    machine.gpus(2)
    machine.set(1, name="A faster GPU")
    machine.set(fastest_last=1)
    machine.env["CUDA_VISIBLE_DEVICES"] = "0"
    assert [gpu["index"] for gpu in machine.check("--level", level).report["gpus"]] == [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--gpu", "7"], "GPUs here: 0"),
        (["--gpu", "1"], "CUDA_VISIBLE_DEVICES hides GPU 1"),
        (["--ignore", "gost-memory"], "did you mean ghost-memory?"),
        (["--report", "out.json"], "should be like json:PATH"),
        (["--report", "json:/no/such/folder/x"], "does not exist"),
        (["--strict", "--lenient"], "contradict"),
        (["--ranks", "0,,x"], "--ranks: 'x' is not a GPU number"),
        (["--python", "/bin/sh"], "/bin/sh is not Python"),
        (["--python", "/etc/passwd"], "is not a program"),
        (["--level", "stress", "--timeout", "30"], "must be longer than --duration"),
    ],
)
def test_wrong_usage_is_one_line(machine, options, cause):
    machine.gpus(2)
    machine.env["CUDA_VISIBLE_DEVICES"] = "0"
    run = machine.run("check", *options)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert cause in run.err


@pytest.mark.parametrize(("options", "code"), [([], 2), (["--lenient"], 0)])
def test_a_full_disk_does_not_lose_the_report(machine, options, code):
    run = machine.check("--level", "passive", "--report", "json:/dev/full", *options)
    assert (run.code, run.verdict) == (code, "healthy")
    assert "No space left" in run.err


def test_the_python_api_loads_no_driver_into_its_caller(machine):
    program = """
import os, sys, threading, gpudoctor
files = len(os.listdir("/proc/self/fd"))
report = gpudoctor.check(gpus=[0], min_free="1G", timeout=20)
assert isinstance(report, gpudoctor.Report) and report.to_dict()["verdict"] == "healthy"
assert not {"pynvml", "torch"} & set(sys.modules)
assert not any(name in open("/proc/self/maps").read() for name in ("libcuda", "libnvidia"))
assert len(os.listdir("/proc/self/fd")) == files
try:
    gpudoctor.check(level="thorough")
except gpudoctor.UsageError:
    print(report.verdict, report.exit_code, report.gpus[0].checks["memory"])
"""
    done = subprocess.run([sys.executable, "-c", program], env=machine.env, capture_output=True)
    assert done.stdout == b"healthy 0 passed\n", done.stderr


def test_faults_lists_and_explains(machine):
    assert "uvm-bad-state" in machine.run("faults").out
    page = machine.run("faults", "ghost-memory").out
    assert "When this is wrong" in page
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_tour_shows_a_labelled_recording_only_without_a_gpu(machine, gpus):
    machine.gpus(gpus)
    tour = [sys.executable, "-m", "docs.tour"]
    done = subprocess.run(tour, env=machine.env, capture_output=True, text=True, check=True)
    assert [word in done.stdout for word in ("no-gpu", "RECORDING", "ghost-memory")] == [
        not gpus
    ] * 3
