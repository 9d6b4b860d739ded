"""Every message that we know, in a job's log or the kernel's. A new spelling is one more phrase.

Text is matched squashed: in lower case, and with only letters, digits and . , : ; ( ) / = left, so
that wraps, quotes and underscores do not matter. Phrases are written as they are printed, and the
regular expressions beside them against squashed text. The keys are saved in reports, so they stay.
"""

from gpudoctor.catalog.messages import (
    building,
    cuda,
    environment,
    frameworks,
    harmless,
    host_memory,
    kernel,
    media,
    nccl,
    nvml,
    schedulers,
    services,
    software,
    tools,
)
from gpudoctor.catalog.messages.entry import NCCL_CHECK, NCCL_WARNINGS, Entry, Phrase

CATALOG: dict[str, Entry] = {
    **cuda.MESSAGES,
    **nvml.MESSAGES,
    **kernel.MESSAGES,
    **tools.MESSAGES,
    **services.MESSAGES,
    **frameworks.MESSAGES,
    **software.MESSAGES,
    **building.MESSAGES,
    **media.MESSAGES,
    **schedulers.MESSAGES,
    **host_memory.MESSAGES,
    **nccl.MESSAGES,
    **harmless.MESSAGES,
    **environment.MESSAGES,
    # The vaguest, which count only where nothing else is known.
    "nccl-warning": Entry(
        "NCCL WARN", suspects=("nccl-failed",), decided_by=NCCL_CHECK, weight="note"
    ),
    "nvml-other": Entry(
        "Failed to initialize NVML",
        "nvmlInit_v2_() INTERNAL ASSERT FAILED",
        suspects=(
            "driver-not-loaded",
            "driver-library-mismatch",
            "container-lost-gpu",
            "container-no-gpu",
        ),
    ),
    "nvml-call": Entry(
        Phrase("NVMLError_", r"[a-z]{4}", r"nvml\.", example="pynvml.NVMLError_InUse"),
        meaning="An NVML call failed.",
    ),
    "nccl-other": Entry(
        Phrase(
            "NCCL error",
            r"in:|[:(]",
            example="NCCL error in: ProcessGroupNCCL.cpp:911, something new",
        ),
        suspects=("nccl-failed",),
        decided_by=NCCL_WARNINGS,
    ),
    "cuda-other": Entry(
        Phrase(
            "CUDA error",
            r"(?:\(.{0,200}?:\d{1,5}\))?:(?!noerror|none|0)[a-z]",
            example="CUDA error: operation not permitted when capturing",
        ),
        Phrase(
            "cudaError",
            r"(?P<name>(?!notready)[a-z]{4})",
            r"(?<!ctxretain)[:(=,]|failedwith|returned",
            example="cudaMalloc failed: cudaErrorStreamCaptureInvalidated",
        ),
        Phrase("CUDA driver error", r":[a-z]", example="CUDA driver error: invalid argument"),
        Phrase("Cuda failure", r"[:a-z]", example="Cuda failure 'operation not supported'"),
        suspects=("cuda-failed",),
    ),
    # Not faults, but facts that a rule may want.
    "nccl-version": Entry(
        Phrase(
            "NCCL version", r"(?P<version>2\.\d{1,2}\.\d)", example="NCCL version 2.21.5+cuda12.4"
        )
    ),
    "gpu-output": Entry(
        *("NCCL INFO", "NVIDIA-SMI", "NVRM:", "nvidia-peermem", "NVSwitch", "multicast team"),
        "CUDA used to build PyTorch",
    ),
    "plugin-registered": Entry("Registered device plugin for 'nvidia.com"),
    # A test that passed, or a program that found its GPU.
    "gpu-at-work": Entry(
        *("Avg bus bandwidth", "Out of bounds values : 0 OK", "CUDA Device Query", "GPU 0: OK"),
        *("Created device /job:", "physical_device:GPU", "Found device 0 with properties"),
        *("CudaDevice(id=", "GpuDevice(id=", "cuda(id=", "ggml_cuda_init: found"),
        *("CUDA available: True", "GPU available: True", "device='cuda:", "Using device: cuda"),
        *("GPU Compute Capability", "PASSED TensorRT", "CUDA Bandwidth Test", "using CUDA"),
        *("selected for this run", "layers to GPU", "CUDA0 KV buffer", "CUDA API (CUDA"),
        *("Collecting metrics for GPU", "| GPU0: Pass", "Device 0 Compute Capability"),
        *("Init CUDA: CPU +", "Using acceleration for", "Using CUDA device"),
        Phrase("cuda.is_available()", r"\)?:?true", example=">>> torch.cuda.is_available()\nTrue"),
    ),
}
VAGUE = ("nccl-other", "cuda-other", "nvml-other", "hook-failed", "rank-late")
# What the other ranks print, whatever one of them died of.
OF_VICTIMS = (
    *("nccl-peer-gone", "rank-late", "rendezvous", "worker-died", "nccl-other", "nccl-system"),
    "nccl-warning",
)
# Before CUDA 10.1 the runtime had numbers of its own. 700 stands for each kind of bad access.
_ALIASES = {30: 999, 38: 100, 10: 101, 48: 209, 59: 710, 77: 700}
_ALIASES |= dict.fromkeys((9, 701, 702, 714, 715, 716, 717, 718), 700)
_ALIASES |= {98: 209, 216: 46, 711: 217}
_BY_CODE = {entry.cuda: kind for kind, entry in CATALOG.items() if entry.cuda}
_BY_CODE |= dict.fromkeys((36, 222), "cuda-old-driver")
_BY_CODE |= {200: "cuda-bad-image", 218: "cuda-bad-ptx", 303: "no-libcuda"}


def kind_of_code(code: int) -> str | None:
    return _BY_CODE.get(_ALIASES.get(code, code))
