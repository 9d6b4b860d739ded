import sys

import pytest

from tests.support.scenario import fires, spares

slow = pytest.mark.slow


@slow
@spares("torch-cpu-only", "torch-arch-unsupported", "torch-failed", "driver-too-old")
def test_a_newer_minor_version_and_an_older_chip_of_the_same_generation(machine):
    machine.set(cuda=12020, capability=89)
    run = machine.check(*machine.torch(cuda="12.8", architectures="sm_80 sm_86"))
    assert run.gpu()["checks"]["torch"] == "passed"
    return run


@fires("torch-cpu-only")
def test_a_cpu_build(machine):
    machine.set(cuda=12080, capability=120)
    run = machine.check(*machine.torch(cuda=""))
    (command,) = run.finding("torch-cpu-only")["commands"]
    assert command.startswith(f"{sys.executable} -m pip install") and command.endswith("/cu128")
    return run


@slow
@fires("driver-too-old")
def test_a_build_too_new_for_the_driver(machine):
    machine.set(cuda=12040)
    run = machine.check(*machine.torch(error="The NVIDIA driver on your system is too old"))
    assert run.finding("driver-too-old")["commands"][0].endswith("/cu126")
    return run


@slow
@fires("torch-arch-unsupported")
@pytest.mark.parametrize("level", ["passive", "quick"])
def test_an_old_gpu_needs_an_older_build(machine, level):
    machine.set(capability=61)
    options = machine.torch(architectures="sm_75 compute_120", error="no kernel image is available")
    run = machine.check("--level", level, *options)
    assert run.finding("torch-arch-unsupported")["commands"][0].endswith("/cu126")
    return run


@slow
@spares("torch-arch-unsupported")
def test_ptx_runs_on_a_later_generation(machine):
    machine.set(capability=120)
    return machine.check("--level", "passive", *machine.torch(architectures="sm_90a compute_90"))


@slow
@fires("driver-library-mismatch")
@pytest.mark.parametrize(
    ("folder", "error"), [("stubs", "Error 34"), ("compat", "Error 804: forward")]
)
def test_an_interpreter_that_brings_its_own_libcuda(machine, folder, error):
    own = machine.folder / folder
    own.mkdir()
    (own / "libcuda.so.1").write_bytes((machine.folder / "lib/libcuda.so.1").read_bytes())
    machine.program("python", f'LD_LIBRARY_PATH={own} exec {sys.executable} "$@"')
    machine.torch(error=error)
    run = machine.check("--python", "python")
    assert f"Take {own} out of LD_LIBRARY_PATH" in run.says("driver-library-mismatch")
    return run


@slow
@fires("torch-failed")
@pytest.mark.parametrize("fault", [None, "import_error", "error"])
def test_a_torch_that_is_missing_or_broken(machine, fault):
    if fault:
        machine.torch(**{fault: "libgomp.so.1: cannot open shared object file"})
    return machine.check("--python", sys.executable)


@slow
@fires("torch-failed")
def test_a_number_in_an_error_is_not_an_error_code(machine):
    error = "CUDA out of memory. Process 18035 has 804.00 MiB memory in use."
    return machine.check(*machine.torch(error=error))


def with_two_cudnns(machine):
    """One that came with torch, and one on the library path. Returns the second's folder."""
    own, rival = machine.folder / "site/nvidia/cudnn/lib", machine.folder / "toolkit"
    for folder in (own, rival):
        folder.mkdir(parents=True)
        (folder / "libcudnn_graph.so.9").touch()
    machine.env["PYTHONPATH"] += f":{machine.folder}/site"
    machine.env["LD_LIBRARY_PATH"] += f":{rival}"
    return rival


def with_extension(machine, name, source):
    (machine.folder / f"{name}.py").write_text(source)
    machine.env["PYTHONPATH"] += f":{machine.folder}"


@slow
@fires("cuda-library-conflict", torch_failed="error")
def test_another_cudnn_that_aborts_the_convolution(machine):
    rival = with_two_cudnns(machine)
    run = machine.check(*machine.torch(convolution_abort="Invalid handle. Cannot load symbol"))
    assert f"Take {rival} out of LD_LIBRARY_PATH" in run.says("cuda-library-conflict")
    return run


@slow
@spares("cuda-library-conflict", "extension-mismatch")
def test_another_cudnn_that_works_and_an_extension_that_imports(machine):
    with_two_cudnns(machine)
    with_extension(machine, "torchvision", "import torch")
    run = machine.check(*machine.torch())
    assert run.report["evidence"]["torch"]["extensions"][0]["imported"]
    return run


@slow
@fires("toolkit-library-missing", torch_failed="error")
def test_a_torch_without_its_cudnn(machine):
    error = "libcudnn.so.9: cannot open shared object file"
    return machine.check(*machine.torch(import_error=error))


@slow
@fires("extension-mismatch")
@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorC2E')",
        "import os; os.abort()",
        "def flash_attn_func(*_): raise RuntimeError('CUDA error: no kernel image is available')",
    ],
)
def test_an_extension_that_was_built_for_another_torch_or_gpu(machine, source):
    with_extension(machine, "flash_attn", source)
    run = machine.check(*machine.torch())
    assert run.finding("extension-mismatch")["commands"][0].endswith("flash-attn")
    assert run.gpu()["verdict"] == "healthy"
    return run


@slow
@spares("extension-mismatch", verdict="unknown")
def test_an_extension_that_never_finishes_importing_is_not_checked(machine):
    with_extension(machine, "flash_attn", "import time; time.sleep(99)")
    run = machine.check("--timeout", "6", *machine.torch())
    assert "flash_attn" in str(run.report["not_checked"])
    return run


@slow
@fires("driver-too-old")
def test_an_install_command_keeps_torchvision_in_step_and_says_that_it_downgrades(machine):
    with_extension(machine, "torchvision", "")
    machine.set(cuda=11080)
    run = machine.check(*machine.torch(error="The NVIDIA driver on your system is too old"))
    found = run.finding("driver-too-old")
    assert "torch torchvision" in found["commands"][0] and "downgrade" in found["advice"]
    return run
