"""`check --python` on the real frameworks, and `check --media` on the real driver."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from pathlib import Path

import pytest

from gpudoctor.system.procfs import read_text
from tests.support.driving import GIB


def test_the_real_torch_convolves_attends_and_names_its_libraries(gpu):
    run = gpu.check("--python", sys.executable)
    assert (run.code, run.verdict, run.gpu()["checks"]["torch"]) == (0, "healthy", "passed")
    evidence = run.report["evidence"]
    assert evidence["gpus"][0]["test"]["torch"]["step"] == "attention"
    for name in ("libcudnn", "libcublas", "libnccl"):
        assert any(name in path for path in evidence["torch"]["libraries"])
    assert all(extension["imported"] for extension in evidence["torch"]["extensions"])


def test_a_broken_cudnn_on_the_library_path_is_named(gpu, tmp_path):
    empty = tmp_path / "libcudnn_graph.so.9"
    subprocess.run(["cc", "-shared", "-o", empty, "-x", "c", "/dev/null"], check=True)
    paths = [str(tmp_path), *filter(None, [gpu.env.get("LD_LIBRARY_PATH")])]
    gpu.env["LD_LIBRARY_PATH"] = ":".join(paths)
    run = gpu.check("--python", sys.executable)
    assert (run.code, run.report["findings"][0]["id"]) == (1, "cuda-library-conflict")
    assert str(empty) in run.says("cuda-library-conflict")


def needs(name):
    if not find_spec(name):
        pytest.skip(f"needs {name}")


def test_each_framework_and_extension_computes_and_none_takes_the_card(gpu):
    pynvml = pytest.importorskip("pynvml")
    pynvml.nvmlInit()
    device, peak = pynvml.nvmlDeviceGetHandleByUUID(gpu.env["CUDA_VISIBLE_DEVICES"]), 0
    with ThreadPoolExecutor() as pool:
        checking = pool.submit(gpu.check, "--python", sys.executable)
        while not wait([checking], 0.02).done:
            for client in pynvml.nvmlDeviceGetComputeRunningProcesses(device):
                if (read_text(f"/proc/{client.pid}/comm") or "").startswith("gpudoctor:pack"):
                    peak = max(peak, client.usedGpuMemory or 0)
    run = checking.result()
    print(f"The largest probe held {peak / GIB:.2f} GiB.")
    names = ("jax", "cupy", "triton", "flash_attn", "xformers", "bitsandbytes")
    installed = dict.fromkeys(filter(find_spec, names), "passed")
    assert installed.items() <= run.gpu()["checks"].items(), run.report["findings"]
    assert 0 < peak < 1.5 * GIB


def test_onnx_runtime_computes_or_is_named_as_the_cpu_wheel(gpu):
    has_cuda = (
        "CUDAExecutionProvider" in pytest.importorskip("onnxruntime").get_available_providers()
    )
    run = gpu.check("--python", sys.executable)
    if has_cuda:
        assert run.gpu()["checks"]["onnxruntime"] == "passed"
    else:
        assert run.faults == {"framework-cpu-only": "info"}
        assert "onnxruntime-gpu" in run.finding("framework-cpu-only")["commands"][-1]


def test_a_jax_without_its_plugin_is_named(gpu, tmp_path):
    needs("jax")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (site,) = tmp_path.glob("lib/*/site-packages")
    for name in ("jax", "jaxlib", "numpy", "scipy", "ml_dtypes", "opt_einsum"):
        folder = Path(find_spec(name).origin).parent
        for part in folder.parent.glob(f"{name}.libs"):
            (site / part.name).symlink_to(part)
        (site / name).symlink_to(folder)
    run = gpu.check("--python", tmp_path)
    assert (run.code, run.faults) == (1, {"framework-cpu-only": "error"})
    assert "jax[cuda1" in run.finding("framework-cpu-only")["commands"][-1]


@pytest.mark.parametrize(
    ("variable", "cure"), [("CC", "python3-dev"), ("TRITON_PTXAS_PATH", "triton==")]
)
def test_a_triton_without_a_compiler_is_named(gpu, tmp_path, variable, cure):
    needs("triton")
    broken = tmp_path / "compiler"
    broken.write_text('#!/bin/sh\necho "release 13.0"\n[ "$1" = --version ]\n')
    broken.chmod(0o755)
    gpu.env[variable] = str(broken)
    run = gpu.check("--python", sys.executable)
    assert (run.code, run.faults["jit-toolchain-broken"]) == (1, "error")
    assert cure in run.finding("jit-toolchain-broken")["commands"][0]
    assert run.gpu()["verdict"] == "healthy"


def test_the_media_libraries_load_and_a_hidden_vendor_file_is_named(gpu):
    run = gpu.check("--level", "passive", "--media")
    assert (run.faults, run.report["checks"]["media"]) == ({}, "passed")
    gpu.env["VK_DRIVER_FILES"] = "/nowhere.json"
    assert "Vulkan cannot" in gpu.check("--level", "passive", "--media").says(
        "media-library-missing"
    )
