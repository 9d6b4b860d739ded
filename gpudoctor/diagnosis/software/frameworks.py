"""Rules about programs other than torch, and the libraries for video and graphics."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claims, Remedy, Rule
from gpudoctor.model.logs import Message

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

    What was seen: In a log, JAX, ONNX Runtime, llama.cpp, OpenCV or another says so itself. For
    torch the id is `torch-cpu-only`.
    Why it matters: It fails, or runs on the CPU, whatever the GPU and the driver.
    What to do: Replace the package with its GPU build, or build it with CUDA turned on.
    When this is wrong: The job may use that program on the CPU on purpose.
    Sources: The programs' own messages.
    """
    yield from ()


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


@Rule("framework-failed", of_the_job=True, remedies=_FRAMEWORK_REMEDIES)
def framework_failed(context: Context) -> Claims:
    """The job's framework cannot use the GPU, for a reason of its own.

    What was seen: In a log, TensorRT refuses an engine that was built elsewhere, or OpenCL has no
    platform or cannot build a program.
    Why it matters: The GPU and CUDA may be in order, so a new driver is unlikely to help.
    What to do: Follow the finding's advice for that program.
    When this is wrong: OpenCL also finds no platform where the driver is not loaded.
    Sources: The programs' own messages.
    """
    yield from ()


def _supply_the_library(context: Context, message: Message) -> Remedy:
    library = message.facts.get("library")
    advice = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video,graphics."
    if not context.host.container:
        advice = (
            "A container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video,graphics. On a "
            "host, install the driver's encode, decode and GL packages, at the driver's version."
        )
    if message.kind != "media-missing":
        advice += " NVIDIA's files in /usr/share/glvnd/egl_vendor.d and vulkan/icd.d must be there."
    return Remedy(advice, summary=f"{library} cannot be found." if library else "")


@Rule(
    "media-library-missing",
    blames_gpus=False,
    follows=("container-no-gpu", "driver-not-loaded"),
    remedies=dict.fromkeys(
        ("media-missing", "graphics-unusable", "software-renderer"), _supply_the_library
    ),
)
def media_library_missing(context: Context) -> Claims:
    """One of the driver's libraries for video or graphics is missing.

    What was seen: In a log, the library for NVENC, NVDEC, OptiX, EGL or Vulkan does not load.
    Why it matters: CUDA works without them, so nvidia-smi and most checks show nothing.
    What to do: Give the container the video and graphics capabilities, or install those packages.
    When this is wrong: EGL and Vulkan fail in the same way where there is no driver at all.
    Sources: NVIDIA Container Toolkit; ffmpeg's own messages.
    """
    yield from ()
