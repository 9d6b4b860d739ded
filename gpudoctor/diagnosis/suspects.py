"""Which faults a logged message can mean, narrowed by the rest of the evidence."""

from collections.abc import Callable

from gpudoctor.diagnosis.case import Case
from gpudoctor.diagnosis.xids import reload_cannot_cure
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED
from gpudoctor.model.known_messages import KNOWN
from gpudoctor.model.readings import got
from gpudoctor.model.transcript import Message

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


def suspects_of(case: Case, message: Message) -> list[str]:
    known = KNOWN[message.kind]
    if narrow := _NARROWERS.get(message.kind):
        found = narrow(case, message).split()
    else:
        fault = (
            known.fault or _FAULT_OF_KIND.get(message.kind) or FAULT_OF_CODE.get(known.cuda or 0)
        )
        found = [fault] if fault else known.suspects.split()
    if len(found) > 1 and case.gpus:  # nvidia-smi has answered there
        found = [fault for fault in found if fault not in _NO_DRIVER]
    if len(found) > 1 and case.host.container and not case.gpus and _NO_DRIVER[0] in found:
        return ["container-no-gpu"]
    if len(found) > 1 and case.cuda_works:
        found = [fault for fault in found if fault not in (_UVM, "container-no-gpu")] or found
    return ["cuda-failed"] if found == [_UVM] and reload_cannot_cure(case) else found


def _allocator_ran_out(case: Case) -> bool:
    return bool(case.evidence.text and case.evidence.text.allocations)


def _out_of_memory(case: Case, message: Message) -> str:
    """CUDA's own error, which has no figures. The size of the request says nothing."""
    if _allocator_ran_out(case) or case.told("too-large", "taken-at-start"):
        return ""
    memories = {t: memory for t in case.targets if (memory := got(t.device.memory))}
    full = [case.usages[t] for t, one in memories.items() if one.nearly_full]
    if full:
        return "ghost-memory" if any(usage.ghostly for usage in full) else "gpu-occupied"
    empty = bool(memories) and all(one.free > 0.75 * one.total for one in memories.values())
    empty &= not any(usage.ghostly for usage in case.usages.values())
    # Cards are empty after any job has died, so that tells only against a job that had just begun.
    if (empty or case.has_slept) and message.phase != "running" and not case.cuda_works:
        return _UVM
    if message.phase == "running":
        return f"out-of-memory gpu-occupied {_UVM}"
    own = "stray-context" if message.phase == "joining" else "out-of-memory"
    return f"gpu-occupied {_UVM} ghost-memory {own}"


def _busy(case: Case, _: Message) -> str:
    modes = {got(gpu.compute_mode) for gpu in case.gpus} - {None}
    if COMPUTE_PROHIBITED in modes:
        return "compute-prohibited"
    if COMPUTE_EXCLUSIVE in modes:
        return "exclusive-mode-busy"
    if case.has_slept or (modes and all(usage.idle for usage in case.usages.values())):
        return _UVM
    return f"{'' if modes else 'exclusive-mode-busy'} {_UVM} gpu-occupied"


def _unknown(case: Case, message: Message) -> str:
    modules = got(case.host.modules) or {}
    if case.told("uvm-missing") or ("nvidia" in modules and "nvidia_uvm" not in modules):
        return "uvm-node-broken"
    if case.logged("uvm-fatal") or case.has_slept or reload_cannot_cure(case):
        return _UVM
    return f"{_UVM} gpu-fell-off-bus" if message.phase == "running" else _UVM


def _launch_failed(case: Case, message: Message) -> str:
    if message.phase == "starting" or case.has_slept or case.logged("uvm-fatal"):
        return _UVM
    return f"app-gpu-fault {_UVM} gpu-fell-off-bus"


def _uninitialised(case: Case, message: Message) -> str:
    if message.phase == "forked" or case.told("forked"):
        return "cuda-fork"
    return f"cuda-fork {_UVM} fabric-manager-down"


def _shared_gpu(case: Case, message: Message) -> str:
    if any(gpu.partitioned for gpu in case.gpus):
        return "mig-nccl-unsupported"
    return "nccl-duplicate-gpu" if case.told("nccl-duplicate") else KNOWN[message.kind].suspects


def _no_device(case: Case, message: Message) -> str:
    if any(gpu.partitioned and not gpu.mig for gpu in case.gpus):
        return "mig-no-instances invalid-visible-devices"
    return KNOWN[message.kind].suspects


def _unavailable(case: Case, message: Message) -> str:
    if case.gpus:
        return f"torch-cpu-only driver-too-old {_UVM} container-no-gpu"
    return KNOWN[message.kind].suspects


_NARROWERS: dict[str, Callable[[Case, Message], str]] = {
    "cuda-memory": _out_of_memory,
    "too-large": lambda case, _: "" if _allocator_ran_out(case) else "out-of-memory",
    "cuda-busy": _busy,
    "cuda-no-device": _no_device,
    "cuda-unavailable": _unavailable,
    "cuda-unknown": _unknown,
    "cuda-launch": _launch_failed,
    "cuda-uninitialised": _uninitialised,
    "nccl-duplicate": _shared_gpu,
    "nccl-usage": _shared_gpu,
    "fabric-stopped": lambda case, _: "" if case.told("no-nvswitch") else "fabric-manager-down",
    "sleep-refused": lambda case, _: "" if case.told("resume-refused") else "sleep-unsafe",
    "rival-driver": lambda case, _: "" if got(case.driver.version) else "driver-not-loaded",
}


def is_decided(case: Case, message: Message) -> bool:
    """A message that was only ever a suspicion stays one, even with a single suspect."""
    suspects = suspects_of(case, message)
    return len(suspects) == 1 and suspects != KNOWN[message.kind].suspects.split()


def showing(case: Case, fault: str) -> list[Message]:
    return [m for m in case.messages if is_decided(case, m) and suspects_of(case, m) == [fault]]
