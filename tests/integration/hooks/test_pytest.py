import subprocess
import sys

import pytest

from tests.support.node import Node

slow = pytest.mark.slow
TESTS = """
import os, pytest
def test_plain(): pass
@pytest.mark.gpus(2, min_free="10G")
def test_two(): pass
@pytest.mark.gpus(3)
def test_three(): pass
@pytest.mark.gpus(min_free="20G", fail=True)
def test_large(): pass
"""
CRASH = """
import os
def test_crash():
    if setting := os.environ.get("BREAKS"):
        open(f"{os.environ['FAKE_MACHINE']}/settings/{setting}", "w").write("1")
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""


def run_pytest(machine, folder, text, *options, python=sys.executable):
    (folder / "test_it.py").write_text(text)
    command = [python, "-m", "pytest", "-rsf", "--strict-markers", *options, "test_it.py"]
    done = subprocess.run(command, env=machine.env, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def checks(machine):
    return len({pid for pid, _ in machine.calls("nvmlInitWithFlags")})


@slow
def test_without_the_flag_it_does_nothing(machine, tmp_path):
    code, said = run_pytest(machine, tmp_path, TESTS)
    assert (code, checks(machine)) == (0, 0) and "4 passed" in said


@slow
@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_one_check_serves_the_markers(machine, tmp_path, options):
    machine.gpus(2)
    code, said = run_pytest(machine, tmp_path, TESTS, "--gpudoctor", *options)
    assert (code, checks(machine)) == (1, 1) and "2 passed, 1 skipped, 1 error" in said
    assert "needs 3 working GPUs, and gpudoctor found 2" in said


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_a_bad_gpu_stops_it_with_a_code_of_its_own(machine, tmp_path, options):
    machine.set(ecc_uncorrected=1)
    code, said = run_pytest(machine, tmp_path, TESTS, "--gpudoctor", *options)
    assert code == 125 and said.count("ERROR  ecc-uncorrectable") == 1 and "passed" not in said


@slow
def test_it_reads_the_variables(machine, tmp_path):
    machine.env["GPUDOCTOR_EXPECT_GPUS"] = "2"
    assert run_pytest(machine, tmp_path, TESTS, "--gpudoctor")[0] == 125
    machine.env["GPUDOCTOR_LEVEL"] = "deep"
    assert run_pytest(machine, tmp_path, TESTS, "--gpudoctor")[0] == pytest.ExitCode.USAGE_ERROR


@slow
@pytest.mark.parametrize(
    ("breaks", "options", "words"),
    [
        ("", [], "the test or its libraries are at fault"),
        ("ecc_uncorrected", ["-n", "1"], "The GPU is at fault"),
    ],
)
def test_after_a_cuda_error_it_says_whose_fault_it_is(machine, tmp_path, breaks, options, words):
    machine.env["BREAKS"] = breaks
    code, said = run_pytest(machine, tmp_path, CRASH, "--gpudoctor", *options)
    assert code == 1 and words in said


@slow
def test_a_port_that_fails_meanwhile_is_not_blamed_on_the_gpu(machine, tmp_path):
    state = machine.root / Node(machine).file("mlx5_2", "state").lstrip("/")
    test = f"{CRASH}def test_unplug(): open('{state}', 'w').write('2: INIT')"
    _, said = run_pytest(machine, tmp_path, test, "--gpudoctor")
    assert "Another part of this machine fails" in said and "rdma-port-down  mlx5_2:1" in said
    assert "at fault" not in said


def test_no_file_of_the_project_shadows_a_module_of_the_check(machine, tmp_path):
    (tmp_path / "inspect.py").write_text("raise SystemExit('the project has its own')")
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_it.py").write_text("def test_it(): pass")
    command = [
        sys.executable,
        "-c",
        "import sys; del sys.path[0]; import pytest; exit(pytest.main())",
    ]
    done = subprocess.run([*command, "--gpudoctor", "tests"], env=machine.env, cwd=tmp_path)
    assert (done.returncode, checks(machine)) == (0, 1)


@slow
def test_an_untested_gpu_stops_no_test_and_is_said(machine, tmp_path):
    machine.job(leave_mib=3000)
    code, said = run_pytest(machine, tmp_path, "def test_it(): pass", "--gpudoctor", "-q")
    assert code == 0 and "gpudoctor: GPU 0 could not be tested" in said
