"""Where a logged job ran and with what, which decides the next step."""

from gpudoctor.catalog.messages.entry import (
    CHECK_TORCH,
    KERNEL_LOG,
    NCCL_CHECK,
    NCCL_WARNINGS,
    Decider,
    Entry,
)
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.occupancy.allocations import PREALLOCATION

# torch comes first, because its jobs often import another on the side.
_FRAMEWORKS = ("torch", "llama", "jax", "tensorflow", "cupy", "onnxruntime")
WSL_DRIVER = (
    "WSL uses the driver of Windows: update that, and remove any Linux driver package from WSL. "
    "Then, in Windows:"
)
RESTART_WSL = "wsl --update; wsl --shutdown"


def framework(context: Context) -> str | None:
    return next((name for name in _FRAMEWORKS if context.shows(f"uses-{name}")), None)


def may_be_torch(context: Context) -> bool:
    return framework(context) in (None, "torch")


def decider_for(context: Context, entry: Entry, suspects: tuple[str, ...]) -> Decider:
    """What tells the message's meanings apart here, and has not been done already."""
    decider, host = entry.decided_by, context.host
    if host.wsl and (decider == KERNEL_LOG or "driver-not-loaded" in suspects):
        return Decider(RESTART_WSL, WSL_DRIVER)
    if host.slurm_job and "no-gpu" in suspects:
        lead = "A Slurm job gets a GPU only if it asks for one. Inside one that has, this decides:"
        return Decider("srun --gpus=1 gpudoctor check", lead)
    if framework(context) in ("jax", "tensorflow") and "gpu-occupied" in suspects:
        return Decider("gpudoctor check", f"{PREALLOCATION} To see who else has the GPU:")
    if decider == CHECK_TORCH and "driver-too-old" in suspects and not may_be_torch(context):
        lead = (
            "If the program was built for a later CUDA than this shows, upgrade the driver. "
            "Otherwise build it for this GPU."
        )
        return Decider("nvidia-smi", lead)
    if decider == CHECK_TORCH and not may_be_torch(context):
        lead = "If this passes, the fault is in the job's own build, or in its need of memory:"
        return Decider("gpudoctor check", lead)
    if decider == NCCL_WARNINGS and context.shows("nccl-debug-on"):
        return NCCL_CHECK._replace(lead="NCCL's own lines do not decide it. On that machine:")
    if decider == KERNEL_LOG and context.events:
        return Decider("gpudoctor check")
    if decider == KERNEL_LOG and host.container:
        return decider._replace(lead="The text cannot decide. On the container's host, this will:")
    return decider
