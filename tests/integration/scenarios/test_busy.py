"""A GPU with a job on it: when it is tested all the same, and what is said when it is not."""

import re
import subprocess

import pytest

from tests.support.driving import GIB, MIB
from tests.support.machine import NO_SUCH_PID
from tests.support.scenario import fires, spares

slow = pytest.mark.slow

CONTEXT = "cuDevicePrimaryCtxRetain"
SLEPT = {"sleep_unsafe": "warning", "gpu_occupied": "info"}


@slow
@fires("uvm-bad-state", **SLEPT)
@pytest.mark.parametrize(("code", "mib"), [(2, 1024), (2, 10_000), (999, 1024)])
def test_a_notebook_that_lived_through_a_sleep_does_not_hide_the_bad_state(machine, code, mib):
    machine.job(mib=mib)
    machine.set(seconds_asleep=3600, **{f"fail_{CONTEXT}": code})


@slow
@spares("uvm-bad-state", **SLEPT)
def test_after_a_harmless_sleep_the_test_beside_it_is_tiny(machine):
    machine.job()
    machine.set(seconds_asleep=3600)
    run = machine.check()
    assert run.gpu()["verified_bytes"] == 2 * MIB
    return run


@slow
def test_run_and_fix_find_it_without_a_sleep(machine, tools):
    notebook = machine.job()
    machine.set(**{f"fail_{CONTEXT}": 2})
    run = machine.run("run", "/bin/echo", "started")
    assert (run.code, run.out) == (125, "") and "uvm-bad-state" in run.err
    assert f"--stop {notebook.pid}" in machine.run("fix", "--dry-run").text


def lease(machine):
    job = machine.start("run", "--count", 1, "/bin/sh", "-c", "echo; read _", stdin=subprocess.PIPE)
    job.stdout.readline()
    machine.job()
    return job


@slow
@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (lambda machine: machine.job(leave_mib=3000), ""),
        (lambda machine: (machine.set(total=4 * GIB), machine.job(leave_mib=1500)), ""),
        (lambda machine: (machine.set(compute_mode=3), machine.job()), ""),
        (lambda machine: machine.set(mps=f"{machine.job(monitor=True).pid} {GIB}", used=GIB), ""),
        (lease, ""),
        (lambda machine: machine.job(), "--level passive"),
    ],
    ids=["under a quarter", "under 2 GiB", "exclusive", "MPS", "leased", "passive"],
)
def test_no_context_is_made_where_it_could_do_harm(machine, arrange, options):
    made = arrange(machine)
    machine.set(seconds_asleep=3600)
    before = machine.calls(CONTEXT)
    assert "not tested" in machine.run("check", *options.split()).out
    machine.run("run", *options.split(), "/bin/true")
    assert machine.calls(CONTEXT) == before
    if arrange is lease:
        machine.finish(made)


@slow
@pytest.mark.parametrize("options", ["", "--count 1 --allow-shared"])
def test_run_says_in_one_line_whom_it_starts_beside(machine, options):
    job = machine.job(name="notebook")
    run = machine.run("run", *options.split(), "/bin/true")
    assert (run.code, run.err.count("\n")) == (0, 1)
    assert f"starting on GPU 0, beside PID {job.pid} (notebook, " in run.err


def test_bad_memory_is_found_beside_a_job(machine):
    machine.job()
    machine.set(corrupt_offset=4096)
    assert machine.check().faults["memory-corruption"] == "error"


@slow
@pytest.mark.parametrize("form", ["table", "markdown", "line"])
def test_the_passive_level_never_reads_plain_healthy(machine, form):
    run = machine.run("check", "--format", form, "--level", "passive")
    assert run.code == 0
    assert "not tested" in run.out.splitlines()[0] and "--level quick" in run.text
    assert run.out.startswith("healthy: ") if form == "line" else "healthy" not in run.out


def test_a_gpu_that_got_no_test_is_untested_in_every_format(machine, tmp_path):
    machine.job(leave_mib=3000)
    forms = ("json", "line", "markdown", "prometheus", "junit")
    run = machine.run("check", *(f"--report={form}:{tmp_path}/node.{form}" for form in forms))
    texts = {form: (tmp_path / f"node.{form}").read_text() for form in forms}
    assert run.code == 3 and ": untested (" in run.out and "check --include-busy" in run.text
    assert "healthy" not in run.out + texts["json"] + texts["line"] + texts["markdown"]
    assert texts["line"].startswith("untested: ") and '<error message="GPU 0 was' in texts["junit"]
    assert re.findall(r'verdict="(\w+)"} 1', texts["prometheus"]) == ["untested"] * 2
    fleet = machine.run("fleet", tmp_path / "node.json", "--format", "json")
    assert (fleet.code, fleet.verdict, fleet.report["healthy"]) == (3, "untested", "")


@slow
@pytest.mark.parametrize(
    ("options", "code"), [("", 0), ("--strict", 3), ("--level full", 3), ("--gpu 1 --lenient", 0)]
)
def test_one_untested_gpu_of_two(machine, options, code):
    machine.gpus(2)
    machine.job(gpu=1, leave_mib=64)
    run = machine.check(*options.split())
    assert (run.code, run.verdict, run.gpu(1)["verdict"]) == (code, "untested", "untested")


@slow
def test_a_warning_does_not_hide_that_nothing_was_tested(machine):
    machine.job(leave_mib=3000)
    machine.set(mig_pending=1)
    run = machine.check()
    assert (run.code, run.verdict, run.gpu()["untested"]) == (3, "degraded", True)


@slow
def test_a_tiny_test_is_not_the_full_level(machine):
    machine.job()
    run = machine.run("check", "--level", "full")
    assert run.code == 3 and "GPU 0 was not fully tested (busy)." in run.text


def test_untested_stops_a_job_only_under_strict(machine):
    machine.job(leave_mib=3000)
    run = machine.run("run", "/bin/true")
    assert (run.code, run.err.count("\n")) == (0, 1) and "GPU 0 was not tested (busy)" in run.err
    assert machine.run("run", "--strict", "/bin/true").code == 125


@slow
def test_an_option_that_would_not_test_it_is_not_offered(machine, tmp_path):
    machine.gpus(2)
    machine.job(gpu=1, leave_mib=64)
    run = machine.run("check", "--report", f"json:{tmp_path}/node.json")
    assert "GPU 1 was not tested" in run.text and "check --include-busy" not in run.text
    assert [row.split()[-1] for row in run.out.split("\n\n")[1].splitlines()[1:]] == [
        "healthy",
        "untested",
    ]
    assert "not every GPU was tested" in machine.run("fleet", tmp_path).text


def mps_server(machine):
    server = machine.job(monitor=True, name="nvidia-cuda-mps-server")
    machine.set(compute=f"{server.pid} {30 * MIB}", used=30 * MIB)


@slow
@spares("gpu-occupied")
def test_an_idle_mps_server_is_no_job(machine):
    mps_server(machine)
    assert machine.run("pick").out == "0\n"
    run = machine.check("--require-idle")
    assert run.gpu()["checks"]["memory"] == "passed"
    return run


@slow
@spares("uvm-bad-state", "exclusive-mode-busy", verdict="untested")
def test_an_mps_server_that_has_the_gpu_to_itself(machine):
    mps_server(machine)
    machine.set(compute_mode=3, **{f"fail_{CONTEXT}": 46})


@slow
@fires("gpu-occupied")
def test_its_client_is_a_job(machine):
    mps_server(machine)
    machine.set(mps=f"{machine.job(monitor=True).pid} {GIB}")
    return machine.check("--require-idle")


@slow
@spares("ghost-memory", gpu_occupied="info")
def test_a_process_that_only_started_cuda_does_not_make_a_hidden_job_a_ghost(machine):
    machine.container()
    machine.job(no_context=True, workers=1)
    machine.set(used=4 * GIB, compute=f"{NO_SUCH_PID} {4 * GIB}")
