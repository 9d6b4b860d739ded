"""The rule about the compilers that a job runs for its own kernels."""

import shlex

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.distributions import COMPILER_COMMANDS, family_of
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.software.packages import (
    extensions_of,
    fault_of,
    framework_claims,
    kinds_in,
)
from gpudoctor.diagnosis.software.torch_fit import job_torch, pip
from gpudoctor.model.logs import Message
from gpudoctor.model.software import Package, Software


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

    What was seen: Under `--python`, a tiny Triton kernel does not compile or run. In a log, XLA,
    Triton, NVRTC or Numba cannot find ptxas, libdevice or a C compiler, or refuses the GPU's
    architecture. A Triton that torch does not pin is a warning, and an nvcc that does not fit torch
    is a note.
    Why it matters: Ready-made kernels work, so the job fails only when it first compiles one.
    What to do: Install the part that is named, at the CUDA version of the job.
    When this is wrong: The part may be installed, and hidden by an older one on PATH. A job that
    never uses torch.compile or Triton does not need them.
    Sources: The compilers' own messages; torch.utils.cpp_extension.
    """
    yield from framework_claims(context, "jit-toolchain-broken", "cannot compile its kernels.")
    if software := context.evidence.software:
        for triton in (one for one in extensions_of(context) if one.name == "triton"):
            yield from _triton_claims(context, triton, software.triton_pin)
        yield from _nvcc_claims(context, software)


def _triton_claims(context: Context, triton: Package, pin: str | None) -> Claims:
    install = f"{pip(job_torch(context))} --force-reinstall --no-deps triton"
    claim = Claim("", seen=triton.complaints, subject="triton")
    claim.commands = [f"{install}=={pin}" if pin else install]
    is_unpinned = pin and triton.version and pin.split(".")[:2] != triton.version.split(".")[:2]
    if is_unpinned:
        claim.seen.append(f"This torch asks for Triton {pin}.")
    if fault_of(context, triton) == "jit-toolchain-broken":
        claim.summary = f"{triton.label} cannot compile a kernel, so torch.compile will fail."
        claim.advice = "Unset TRITON_PTXAS_PATH if it is set. Otherwise install it again:"
        if "driver-part-missing" in kinds_in(triton):
            folder = (context.driver.cuda_library or "").rpartition("/")[0]
            claim.advice = "It looks for the driver's library only in the loader's cache. Name it:"
            claim.commands = [f"export TRITON_LIBCUDA_PATH={shlex.quote(folder)}"]
        elif _lacks_a_compiler(triton):
            claim.advice = (
                "It needs a C compiler and the headers of the job's Python. Correct CC if it is "
                "set, or else install them:"
            )
            claim.commands = [COMPILER_COMMANDS[family_of(context)]]
        yield claim
    elif is_unpinned:
        claim.summary = f"{triton.label} is not the version that torch.compile was built for."
        claim.severity, claim.confidence = "warning", "likely"
        yield claim


def _lacks_a_compiler(triton: Package) -> bool:
    """Triton runs the C compiler itself, and wraps the errors of ptxas in its own."""
    has_run_it = (triton.error or "").startswith(("CalledProcessError", "FileNotFoundError"))
    return has_run_it or "host-compiler-missing" in kinds_in(triton)


def _nvcc_claims(context: Context, software: Software) -> Claims:
    build = job_torch(context)
    if build and build.cuda and software.nvcc and not software.nvcc_fits(build.cuda):
        yield Claim(
            f"nvcc {software.nvcc_version} cannot build extensions for torch's CUDA {build.cuda}.",
            seen=[f"It is {software.nvcc}."],
            advice=f"If you build any, set CUDA_HOME to a toolkit of CUDA {build.cuda}.",
            severity="info",
            subject="nvcc",
        )
