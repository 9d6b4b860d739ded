"""Every message that we know, in a job's log or the kernel's. A new spelling is one more phrase.

Text is matched squashed: in lower case, and with only letters, digits and . , : ; ( ) / = left, so
that wraps, quotes and underscores do not matter. Phrases are written as they are printed, and the
regular expressions beside them against squashed text. The keys are saved in reports, so they stay.
"""

from gpudoctor.catalog.messages import cuda, frameworks, kernel, nccl, nvml, services
from gpudoctor.catalog.messages.entry import NCCL_WARNINGS, Decider, Entry, Phrase

CATALOG: dict[str, Entry] = {
    **cuda.MESSAGES,
    **nvml.MESSAGES,
    **kernel.MESSAGES,
    **services.MESSAGES,
    **frameworks.MESSAGES,
    **nccl.MESSAGES,
    # The vaguest, which count only where nothing else is known.
    "nccl-warning": Entry(
        ("NCCL WARN",),
        suspects=("nccl-failed",),
        decided_by=Decider("gpudoctor check --nccl"),
        weight="note",
    ),
    "nvml-other": Entry(
        (
            "Failed to initialize NVML",
            "nvmlInit_v2_() INTERNAL ASSERT FAILED",
        ),
        suspects=("driver-not-loaded", "driver-library-mismatch", "container-lost-gpu"),
    ),
    "nccl-other": Entry(
        (
            Phrase(
                "NCCL error",
                r"in:|[:(]",
                example="NCCL error in: ProcessGroupNCCL.cpp:911, something new",
            ),
        ),
        suspects=("nccl-failed",),
        decided_by=NCCL_WARNINGS,
    ),
    "cuda-other": Entry(
        (
            Phrase(
                "CUDA error",
                r":(?!noerror|none|0)[a-z]|(?<=[:(=]cudaerror)[a-z]{4}",
                example="CUDA error: operation not permitted when capturing",
            ),
            Phrase("Cuda failure", r"[:a-z]", example="Cuda failure 'operation not supported'"),
        ),
        suspects=("cuda-failed",),
    ),
    # Not faults, but facts that a rule may want.
    "nccl-version": Entry(
        (
            Phrase(
                "NCCL version",
                r"(?P<version>2\.\d{1,2}\.\d)",
                example="NCCL version 2.21.5+cuda12.4",
            ),
        )
    ),
    "gpu-output": Entry(("NCCL INFO", "NVIDIA-SMI", "NVRM:")),
}
VAGUE = ("nccl-other", "cuda-other", "nvml-other", "hook-failed", "rank-late")
# Before CUDA 10.1 the runtime had numbers of its own. 700 stands for each kind of bad access.
_ALIASES = {30: 999, 38: 100, 10: 101, 48: 209, 59: 710, 77: 700, 36: 35, 222: 35}
_ALIASES |= dict.fromkeys((702, 714, 715, 716, 718), 700)
_BY_CODE = {entry.cuda: kind for kind, entry in CATALOG.items() if entry.cuda}


def kind_of_code(code: int) -> str | None:
    return _BY_CODE.get(_ALIASES.get(code, code))
