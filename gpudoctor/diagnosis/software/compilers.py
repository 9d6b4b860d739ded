"""The rule about the compilers that a job runs for its own kernels."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.rule import Claims, Remedy, Rule
from gpudoctor.model.logs import Message


def _supply_the_parts(context: Context, _: Message) -> Remedy:
    advice = (
        "The driver has neither. Install the CUDA compiler of the job's version, such as pip's "
        "nvidia-cuda-nvcc-cu12 or conda's cuda-nvcc, and put its bin folder on PATH."
    )
    if framework(context) in ("jax", "tensorflow", None):
        advice += " XLA also needs XLA_FLAGS=--xla_gpu_cuda_data_dir= with the folder above nvvm."
    command = (
        "command -v ptxas; find /usr/local/cuda* $CONDA_PREFIX $VIRTUAL_ENV -name 'libdevice*'"
    )
    return Remedy(f"{advice} To find them:", command)


_JIT_REMEDIES = {
    "jit-too-old": Remedy(
        "Upgrade the framework to a build for a later CUDA, which brings its own compiler, and "
        "take older toolkits off PATH. To compare the compiler with the GPU:",
        "ptxas --version; nvidia-smi --query-gpu=name,compute_cap --format=csv",
    ),
    "host-compiler-missing": Remedy(
        "Install gcc, g++, ninja and the headers of the job's Python, which runtime images leave "
        "out. On Debian or Ubuntu:",
        "sudo apt-get install build-essential ninja-build python3-dev",
    ),
}


@Rule(
    "jit-toolchain-broken",
    of_the_job=True,
    remedies={**_JIT_REMEDIES, "jit-part-missing": _supply_the_parts},
)
def jit_toolchain_broken(context: Context) -> Claims:
    """A compiler that the job runs is missing, or too old for the GPU.

    What was seen: In a log, XLA, Triton, NVRTC or Numba cannot find ptxas, libdevice or a C
    compiler, or refuses the GPU's architecture.
    Why it matters: Ready-made kernels work, so the job fails only when it first compiles one.
    What to do: Install the part that is named, at the CUDA version of the job.
    When this is wrong: The part may be installed, and hidden by an older one on PATH.
    Sources: The compilers' own messages.
    """
    yield from ()
