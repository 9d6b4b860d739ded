"""Real frameworks for the CPU, real gloo ranks and the real libnccl, beside a fake GPU."""

import subprocess

import pytest

from tests.support.driving import ROOT


@pytest.fixture
def job_python(require, machine):
    python = ROOT / "build/torch/bin/python"
    require(python.exists(), "torch for the CPU, which make test-system installs")
    alone = subprocess.run([python, "-I", "-c", "import gpudoctor"], capture_output=True)
    assert b"ModuleNotFoundError" in alone.stderr
    del machine.env["PYTHONPATH"]
    return python


def test_a_cpu_only_torch_is_named_with_its_cure(machine, job_python):
    run = machine.check("--python", job_python, "--timeout", "120")
    assert (run.code, run.faults) == (1, {"torch-cpu-only": "error"})
    assert run.finding("torch-cpu-only")["commands"][0].startswith(f"{job_python} -m pip install")


def test_gloo_runs_the_layout_that_nccl_refuses(machine, job_python):
    machine.nccl(gpus=2)
    options = ("--python", job_python, "--ignore", "torch-cpu-only", "--timeout", "180")
    run = machine.check("--ranks", "0,0,1,1", *options)
    assert "Duplicate GPU detected" in run.says("nccl-duplicate-gpu")
    assert "gloo worked here, with CPU tensors." in run.says("nccl-duplicate-gpu")


def test_the_real_libnccl_is_found_in_its_wheel(machine):
    machine.env["PYTHONPATH"] += f":{ROOT}/build/nvidia"
    run = machine.check("--level", "passive", "--ranks", "0,0")
    nccl = run.report["evidence"]["nccl"]
    assert nccl["version"] == 23207 and nccl["library"].startswith(f"{ROOT}/build/nvidia")


def test_the_cpu_wheels_of_jax_and_onnx_runtime_are_named(require, machine):
    python = ROOT / "build/frameworks/bin/python"
    require(python.exists(), "JAX and ONNX Runtime, which make test-system installs")
    run = machine.check("--python", python)
    assert (run.code, run.faults) == (1, {"framework-cpu-only": "error"})
    cures = {found["subject"]: found["commands"][-1] for found in run.report["findings"]}
    assert cures == {
        "jax": f"{python} -m pip install --upgrade 'jax[cuda13]'",
        "onnxruntime": f"{python} -m pip install --upgrade 'onnxruntime-gpu[cuda,cudnn]'",
    }
    # Each was asked to compute, and refused to do so on the CPU.
    for framework in run.report["evidence"]["software"]["frameworks"]:
        assert framework["tried_on"] and framework["error"] and not framework["computed"]
