"""Rules about frameworks and programs other than torch."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.software.installs import wheels_of, with_framework
from gpudoctor.diagnosis.software.packages import (
    fault_of,
    framework_claims,
    frameworks_of,
    some_framework_works,
)
from gpudoctor.model.logs import Message
from gpudoctor.model.software import Package

# By a word in the message.
_GPU_BUILDS = {
    "jax": ("In the job's environment:", "python -m pip install --upgrade 'jax[cuda12]'"),
    "ExecutionProvider": (
        "The two packages overwrite each other, so keep only the GPU one:",
        "python -m pip uninstall onnxruntime onnxruntime-gpu; "
        "python -m pip install onnxruntime-gpu",
    ),
    "offload": ("Build llama.cpp again with -DGGML_CUDA=ON, or install its CUDA wheel.", ""),
    "faiss": ("Replace faiss-cpu with faiss-gpu.", ""),
    "addle": ("Replace paddlepaddle with paddlepaddle-gpu.", ""),
    "nvenc": ("Use an ffmpeg that was built with NVENC. To see:", "ffmpeg -encoders | grep nvenc"),
}
_ANY_OTHER = "Replace it with its GPU build, or build it from source with CUDA turned on."


def _install_a_gpu_build(_: Context, message: Message) -> Remedy:
    cures = (cure for word, cure in _GPU_BUILDS.items() if word in message.quote.text)
    advice, command = next(cures, (_ANY_OTHER, ""))
    return Remedy(advice, command)


@Rule(
    "framework-cpu-only",
    of_the_job=True,
    remedies=dict.fromkeys(("cpu-jax", "cpu-program", "runs-on-cpu"), _install_a_gpu_build),
)
def framework_cpu_only(context: Context) -> Claims:
    """The job's framework or program was built without CUDA.

    What was seen: Under `--python`, JAX, TensorFlow or ONNX Runtime has no part for CUDA. In a
    log, one of those, llama.cpp, OpenCV or another says so itself. For torch the id is
    `torch-cpu-only`.
    Why it matters: It fails, or runs on the CPU, whatever the GPU and the driver.
    What to do: Replace the package with its GPU build, or build it with CUDA turned on.
    When this is wrong: The job may use that program on the CPU on purpose. Beside another
    framework that works, it is only a note.
    Sources: The programs' own messages.
    """
    for package in frameworks_of(context):
        if fault_of(context, package) == "framework-cpu-only":
            claim = _without_cuda(context, package)
            claim.severity = "info" if some_framework_works(context) else None
            yield claim


def _without_cuda(context: Context, package: Package) -> Claim:
    claim = Claim(f"{package.label} was installed without CUDA.", subject=package.name)
    if package.has_cuda and (variable := package.switched_off_by):
        claim.summary = f"{variable} keeps {package.label} on the CPU."
        claim.commands = [f"unset {variable}"]
        return claim
    claim.advice = "It runs on the CPU. To use the GPU:"
    if package.name == "jax":
        claim.seen = ["It has no CUDA plugin."]
    elif package.name == "tensorflow" and package.has_cuda:
        claim.seen = ["It has none of CUDA's libraries, and so sees no GPU."]
    elif package.name == "onnxruntime" and "onnxruntime-gpu" in wheels_of(context):
        claim.summary = f"{package.label} for the CPU was installed over onnxruntime-gpu."
        claim.seen = ["The two packages have the same files, so the later one wins."]
    return with_framework(claim, context, package.name)


_FRAMEWORK_REMEDIES = {
    "engine-unfit": Remedy(
        "Delete the engine and any cached copy, and build it again from the model, on this GPU and "
        "with this TensorRT."
    ),
    "opencl-unusable": Remedy(
        "Prefer the program's CUDA build. OpenCL needs a file that names libnvidia-opencl.so.1, "
        "which containers often lack. To see it:",
        "cat /etc/OpenCL/vendors/*.icd",
    ),
}


@Rule(
    "framework-failed",
    caused_by=("ecc-uncorrectable", "xid-error", "gpu-fell-off-bus", "cuda-library-conflict"),
    of_the_job=True,
    remedies=_FRAMEWORK_REMEDIES,
)
def framework_failed(context: Context) -> Claims:
    """The job's framework cannot use the GPU, for a reason of its own.

    What was seen: Under `--python`, JAX, TensorFlow, CuPy or ONNX Runtime does not import, falls
    back to the CPU, or fails in a small operation. In a log, TensorRT refuses an engine that was
    built elsewhere, or OpenCL has no platform or cannot build a program.
    Why it matters: The GPU and CUDA may be in order, so a new driver is unlikely to help.
    What to do: Follow the finding's advice for that program.
    When this is wrong: OpenCL also finds no platform where the driver is not loaded.
    Sources: The programs' own messages.
    """
    yield from framework_claims(context, "framework-failed", "cannot use the GPU.")
