"""The rules about the frameworks and extensions that --python has tried."""

import pytest

from gpudoctor.model.results import TorchResult
from gpudoctor.model.software import Media, MediaLibrary, Package, Software
from gpudoctor.model.torch_build import TorchBuild
from tests.support.evidence import healthy
from tests.support.rules import diagnose_strictly, faults_in, judges
from tests.unit.logs.job_samples import UNOPENED

PIP = "python -m pip"


def environment(*packages, torch=None, cuda=13000, capability=(9, 0), **software):
    """`torch` is its CUDA version, or "cpu"."""
    evidence = healthy()
    (gpu,) = evidence.gpus
    evidence.request.python, evidence.driver.cuda_version = "python", cuda
    evidence.torch, gpu.capability = TorchBuild("python", bool(torch)), list(capability)
    if torch:
        evidence.torch.version, evidence.torch.cuda = "2.11", None if torch == "cpu" else torch
        gpu.test.torch = TorchResult(None, False)
    evidence.software = Software(**software)
    for package in packages:
        package.tried_on = [gpu.uuid]
        is_extension = package.name in ("triton", "flash_attn", "xformers")
        (evidence.torch.extensions if is_extension else evidence.software.frameworks).append(
            package
        )
    return evidence


def works(name, **more):
    return Package(name, imported=True, computed=True, **more)


def fails(name, error="RuntimeError: it fell back to the CPU", **more):
    return Package(name, imported=True, error=error, **more)


def finding(evidence):
    report = diagnose_strictly(evidence)
    assert report.gpus[0].verdict == "healthy"
    return report.findings[0]


@pytest.mark.parametrize(
    ("others", "torch", "severity"),
    [([], None, "error"), ([works("cupy")], None, "info"), ([], "13.0", "info")],
)
def test_a_cpu_build_is_a_note_beside_a_framework_that_works(others, torch, severity):
    evidence = environment(fails("jax", has_cuda=False), *others, torch=torch)
    assert faults_in(evidence) == [("framework-cpu-only", severity, "jax")]


def test_so_is_a_torch_for_the_cpu():
    evidence = environment(works("jax"), fails("triton"), torch="cpu")
    assert faults_in(evidence) == [("torch-cpu-only", "info", None)]
    assert diagnose_strictly(evidence).verdict == "healthy"
    evidence.software.frameworks[0].error = "RuntimeError: no"
    assert {severity for _, severity, _ in faults_in(evidence)} == {"error"}


@pytest.mark.parametrize(
    ("name", "machine", "build"),
    [
        ("jax", {}, "'jax[cuda13]'"),
        ("jax", {"cuda": 12040}, "'jax[cuda12]'"),
        ("jax", {"capability": (7, 0)}, "'jax[cuda12]'"),
        ("cupy", {"torch": "12.8"}, "'cupy-cuda12x[ctk]'"),
        ("cupy", {"cuda": 11080}, "cupy-cuda11x"),
        ("onnxruntime", {"cuda": 12080}, "'onnxruntime-gpu[cuda,cudnn]<1.27'"),
        ("tensorflow", {}, "'tensorflow[and-cuda]'"),
    ],
)
def test_the_install_command_fits_the_driver_the_gpu_and_torch(name, machine, build):
    found = finding(environment(fails(name), **machine))
    assert found.commands == [f"{PIP} install --upgrade {build}"]


def test_no_build_is_offered_that_the_driver_cannot_run():
    found = finding(environment(fails("jax"), cuda=11080))
    assert not found.commands and "upgrade the driver" in found.advice


def test_onnxruntime_over_onnxruntime_gpu():
    wheels = ["onnxruntime", "onnxruntime-extensions", "onnxruntime-gpu"]
    found = finding(environment(fails("onnxruntime", has_cuda=False), wheels=wheels))
    assert "over onnxruntime-gpu" in found.summary
    assert found.commands[0] == f"{PIP} uninstall onnxruntime onnxruntime-gpu"
    assert faults_in(environment(works("onnxruntime"), wheels=wheels)) == []


def test_a_plain_tensorflow_and_one_whose_libraries_are_installed():
    tensorflow = fails("tensorflow", printed="Cannot dlopen some GPU libraries.")
    assert finding(environment(tensorflow)).id == "framework-cpu-only"
    evidence = environment(tensorflow, wheels=["nvidia-cuda-nvcc-cu12"])
    assert finding(evidence).id == "toolkit-library-missing"


@pytest.mark.parametrize(
    ("package", "fault"),
    [
        (fails("cupy", f"ImportError: libnvrtc.so.12: {UNOPENED}"), "toolkit-library-missing"),
        (fails("jax", printed="Loaded runtime CuDNN library: 9.1.0"), "cuda-library-conflict"),
        (fails("jax", "XlaRuntimeError: Failed to launch ptxas"), "jit-toolchain-broken"),
        (Package("jax", error="ImportError: numpy.core failed to import"), "framework-failed"),
        (fails("flash_attn", "RuntimeError: no kernel image is available"), "extension-mismatch"),
        (fails("triton", "RuntimeError: Failed to find C compiler."), "jit-toolchain-broken"),
    ],
)
def test_each_failure_has_its_most_exact_cause(package, fault):
    found = finding(environment(package, torch="13.0"))
    assert (found.id, found.severity, found.subject) == (fault, "error", package.name)


def test_a_framework_that_finds_no_room_is_untested():
    report = diagnose_strictly(environment(fails("cupy", "CUDA error: out of memory")))
    assert (report.findings, report.verdict) == ([], "untested")


def test_an_old_gpu_is_no_broken_install():
    flash = fails("flash_attn", "RuntimeError: FlashAttention only supports Ampere GPUs or newer.")
    evidence = environment(flash, fails("triton"), torch="12.6", capability=(6, 1))
    assert faults_in(evidence) == [
        ("gpu-feature-unsupported", "warning", "flash_attn"),
        ("gpu-feature-unsupported", "info", "triton"),
    ]


@pytest.mark.parametrize(("version", "faults"), [("3.6.1", 0), ("3.7.0", 1)])
def test_a_triton_that_torch_does_not_pin(version, faults):
    evidence = environment(works("triton", version=version), torch="13.0", triton_pin="3.6.0")
    assert faults_in(evidence) == [("jit-toolchain-broken", "warning", "triton")] * faults
    assert not faults or finding(evidence).commands[0].endswith("triton==3.6.0")


@pytest.mark.parametrize(("version", "notes"), [("12.4", 0), ("13.0", 1)])
def test_an_nvcc_of_another_major_version_is_a_note(version, notes):
    evidence = environment(torch="12.8", nvcc="/usr/bin/nvcc", nvcc_version=version)
    assert faults_in(evidence) == [("jit-toolchain-broken", "info", "nvcc")] * notes


def test_mixed_wheels_are_the_cause_of_a_failure_and_otherwise_a_note():
    mixed = ["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"]
    apart = ["jax-cuda13-pjrt", "jax-cuda13-plugin", "nvidia-cublas-cu11", "nvidia-cublas-cu12"]
    assert faults_in(environment(works("jax"), wheels=apart)) == []
    assert finding(environment(works("jax"), wheels=mixed)).severity == "info"
    cause, symptom = diagnose_strictly(environment(fails("jax"), wheels=mixed)).findings
    assert (cause.id, symptom.caused_by) == ("cuda-library-conflict", cause.key)
    assert cause.commands == [
        f"{PIP} uninstall {' '.join(mixed)}",
        f"{PIP} install --upgrade 'jax[cuda13]'",
    ]


@judges("media-library-missing")
def test_no_vendor_file_on_a_host_and_on_wsl(evidence, gpu):
    evidence.request.media = True
    evidence.media = Media([MediaLibrary("EGL", None), MediaLibrary("NVENC", "a.so", "/a.so.1")])
    yield
    evidence.host.wsl = True


def test_an_image_that_lacks_what_the_drivers_library_needs():
    evidence = healthy()
    library = MediaLibrary("Vulkan", "libGLX_nvidia.so.0", error=f"libXext.so.6: {UNOPENED}")
    evidence.host.container, evidence.media = "Docker", Media([library], "all")
    assert "holds libXext.so.6" in finding(evidence).advice
