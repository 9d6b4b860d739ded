"""Which faults a logged message can mean, narrowed by the rest of the evidence."""

from collections.abc import Callable

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.analysis.xids import reload_cannot_cure
from gpudoctor.diagnosis.context import Context
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got

# For CUDA errors with one meaning, whether our own test or a job met them.
FAULT_OF_CODE = {
    **dict.fromkeys((34, 803, 804), "driver-library-mismatch"),
    **dict.fromkeys((35, 36, 222), "driver-too-old"),
    214: "ecc-uncorrectable",
    220: "nvlink-error",
    802: "fabric-manager-down",
}
_FAULT_OF_KIND = {
    "cuda-no-kernels": "torch-arch-unsupported",
    "cuda-system-call": "device-permission",
    "cpu-build": "torch-cpu-only",
    "nccl-watchdog": "nccl-timeout",
}
_NO_DRIVER = ("driver-not-loaded", "no-gpu")
_UVM = "uvm-bad-state"


def suspects_of(context: Context, message: Message) -> list[str]:
    entry = CATALOG[message.kind]
    if narrow := _NARROWERS.get(message.kind):
        found = narrow(context, message).split()
    else:
        fault = (
            entry.fault or _FAULT_OF_KIND.get(message.kind) or FAULT_OF_CODE.get(entry.cuda or 0)
        )
        found = [fault] if fault else entry.suspects.split()
    if len(found) > 1 and context.gpus:  # nvidia-smi has answered there
        found = [fault for fault in found if fault not in _NO_DRIVER]
    if len(found) > 1 and context.host.container and not context.gpus and _NO_DRIVER[0] in found:
        return ["container-no-gpu"]
    if len(found) > 1 and context.cuda_works:
        found = [fault for fault in found if fault not in (_UVM, "container-no-gpu")] or found
    return ["cuda-failed"] if found == [_UVM] and reload_cannot_cure(context) else found


def _allocator_ran_out(context: Context) -> bool:
    return bool(context.evidence.text and context.evidence.text.allocations)


def _out_of_memory(context: Context, message: Message) -> str:
    """CUDA's own error, which has no figures. The size of the request says nothing."""
    if _allocator_ran_out(context) or context.messages_of("too-large", "taken-at-start"):
        return ""
    memories = {t: memory for t in context.targets if (memory := got(t.device.memory))}
    full = [context.usages[t] for t, one in memories.items() if one.nearly_full]
    if full:
        return "ghost-memory" if any(usage.ghostly for usage in full) else "gpu-occupied"
    empty = bool(memories) and all(one.free > 0.75 * one.total for one in memories.values())
    empty &= not any(usage.ghostly for usage in context.usages.values())
    # Cards are empty after any job has died, so that tells only against a job that had just begun.
    if (empty or context.has_slept) and message.phase != "running" and not context.cuda_works:
        return _UVM
    if message.phase == "running":
        return f"out-of-memory gpu-occupied {_UVM}"
    own = "stray-context" if message.phase == "joining" else "out-of-memory"
    return f"gpu-occupied {_UVM} ghost-memory {own}"


def _busy(context: Context, _: Message) -> str:
    modes = {got(gpu.compute_mode) for gpu in context.gpus} - {None}
    if COMPUTE_PROHIBITED in modes:
        return "compute-prohibited"
    if COMPUTE_EXCLUSIVE in modes:
        return "exclusive-mode-busy"
    if context.has_slept or (modes and all(usage.idle for usage in context.usages.values())):
        return _UVM
    return f"{'' if modes else 'exclusive-mode-busy'} {_UVM} gpu-occupied"


def _unknown(context: Context, message: Message) -> str:
    modules = got(context.host.modules) or {}
    if context.messages_of("uvm-missing") or ("nvidia" in modules and "nvidia_uvm" not in modules):
        return "uvm-node-broken"
    if context.events_of("uvm-fatal") or context.has_slept or reload_cannot_cure(context):
        return _UVM
    return f"{_UVM} gpu-fell-off-bus" if message.phase == "running" else _UVM


def _launch_failed(context: Context, message: Message) -> str:
    if message.phase == "starting" or context.has_slept or context.events_of("uvm-fatal"):
        return _UVM
    return f"app-gpu-fault {_UVM} gpu-fell-off-bus"


def _uninitialised(context: Context, message: Message) -> str:
    if message.phase == "forked" or context.messages_of("forked"):
        return "cuda-fork"
    return f"cuda-fork {_UVM} fabric-manager-down"


def _shared_gpu(context: Context, message: Message) -> str:
    if any(gpu.partitioned for gpu in context.gpus):
        return "mig-nccl-unsupported"
    return (
        "nccl-duplicate-gpu"
        if context.messages_of("nccl-duplicate")
        else CATALOG[message.kind].suspects
    )


def _no_device(context: Context, message: Message) -> str:
    if any(gpu.partitioned and not gpu.mig for gpu in context.gpus):
        return "mig-no-instances invalid-visible-devices"
    return CATALOG[message.kind].suspects


def _unavailable(context: Context, message: Message) -> str:
    if context.gpus:
        return f"torch-cpu-only driver-too-old {_UVM} container-no-gpu"
    return CATALOG[message.kind].suspects


_NARROWERS: dict[str, Callable[[Context, Message], str]] = {
    "cuda-memory": _out_of_memory,
    "too-large": lambda context, _: "" if _allocator_ran_out(context) else "out-of-memory",
    "cuda-busy": _busy,
    "cuda-no-device": _no_device,
    "cuda-unavailable": _unavailable,
    "cuda-unknown": _unknown,
    "cuda-launch": _launch_failed,
    "cuda-uninitialised": _uninitialised,
    "nccl-duplicate": _shared_gpu,
    "nccl-usage": _shared_gpu,
    "fabric-stopped": lambda context, _: (
        "" if context.messages_of("no-nvswitch") else "fabric-manager-down"
    ),
    "sleep-refused": lambda context, _: (
        "" if context.messages_of("resume-refused") else "sleep-unsafe"
    ),
    "rival-driver": lambda context, _: "" if got(context.driver.version) else "driver-not-loaded",
}


def is_decided(context: Context, message: Message) -> bool:
    """A message that was only ever a suspicion stays one, even with a single suspect."""
    suspects = suspects_of(context, message)
    return len(suspects) == 1 and suspects != CATALOG[message.kind].suspects.split()


def showing(context: Context, fault: str) -> list[Message]:
    return [
        m for m in context.messages if is_decided(context, m) and suspects_of(context, m) == [fault]
    ]
