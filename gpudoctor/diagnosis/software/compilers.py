"""Rules about builds: of the driver's module, and of the kernels that a job compiles as it runs."""

import re

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, rule
from gpudoctor.model.logs import Message

_FIRST_ERRORS = "grep -m 5 -i error /var/lib/dkms/nvidia*/*/build/make.log"
_KERNEL_TOO_NEW = (
    "Building it again will fail in the same way. Usually the kernel is newer than this driver "
    "supports: install a later driver, or boot the previous kernel."
)
_DRIVER_REMEDIES = {
    "module-build-failed": Remedy(
        "fix-setup",
        f"{_KERNEL_TOO_NEW} The reason is in DKMS's make.log, or in nvidia-installer.log:",
        _FIRST_ERRORS,
    ),
    "kernel-headers-missing": Remedy(
        "fix-setup",
        "Install linux-headers or kernel-devel at exactly this version, or upgrade the kernel if "
        "the distribution no longer has them:",
        "uname -r",
    ),
    "kernel-compiler-differs": Remedy(
        "fix-setup",
        "Install the gcc that built the kernel, and name it in CC for the driver's build. This "
        "says which that is:",
        "cat /proc/version",
    ),
}


@rule("driver-build-failed", remedies=_DRIVER_REMEDIES, blames_gpus=False)
def driver_build_failed(context: Context) -> Claims:
    """NVIDIA's kernel module could not be built.

    What was seen: DKMS, akmods or NVIDIA's installer says so, or their build log has an error.
    Why it matters: The GPUs have no driver under that kernel, now or after the next boot.
    What to do: Read the build's first error. Install a driver that supports the kernel, the
    kernel's headers, or the compiler that built it.
    When this is wrong: The build may have been for an old kernel that is never booted.
    Sources: The messages of DKMS, akmods and NVIDIA's installer.
    """
    failure = context.evidence.text and context.evidence.text.failure
    is_a_build = failure and re.search(r"error:|make|build|ompil", failure.first.quote.text)
    says_more = context.shows(*_DRIVER_REMEDIES, "module-unsigned", "bug-report")
    if failure and is_a_build and context.shows("building-the-driver") and not says_more:
        yield Claim(
            "NVIDIA's kernel module could not be built.",
            action="fix-setup",
            seen=[cite(failure.first.quote)],
            advice=f"{_KERNEL_TOO_NEW} If the error names a missing tool, install that.",
            confidence="likely",
        )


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
    return Remedy("fix-setup", f"{advice} To find them:", command)


_JIT_REMEDIES = {
    "jit-too-old": Remedy(
        "fix-setup",
        "Upgrade the framework to a build for a later CUDA, which brings its own compiler, and "
        "take older toolkits off PATH. To compare the compiler with the GPU:",
        "ptxas --version; nvidia-smi --query-gpu=name,compute_cap --format=csv",
    ),
    "host-compiler-missing": Remedy(
        "fix-setup",
        "Install gcc, g++, ninja and the headers of the job's Python, which runtime images leave "
        "out. On Debian or Ubuntu:",
        "sudo apt-get install build-essential ninja-build python3-dev",
    ),
}


@rule(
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
