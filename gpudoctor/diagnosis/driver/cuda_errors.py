"""Which faults a CUDA error can mean: the one classifier, for our own tests and for logs."""

from collections.abc import Callable
from typing import NamedTuple

from gpudoctor.catalog.codes import (
    FAULT_OF_CODE,
    INVALID_DEVICE,
    LAUNCH_FAILED,
    NO_DEVICE,
    NO_PTX_COMPILER,
    NOT_INITIALIZED,
    NOT_READY,
    OPERATING_SYSTEM,
    OUT_OF_MEMORY,
    UNAVAILABLE,
    UNKNOWN,
)
from gpudoctor.catalog.messages.entry import Entry
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.device_nodes import (
    blocked_nodes,
    lost_cgroup_rules,
    uvm_node_problem,
)
from gpudoctor.diagnosis.gpu.xid_claims import reload_cannot_cure
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED, Target
from gpudoctor.model.logs import Phase
from gpudoctor.model.readings import got

Faults = tuple[str, ...]
NOT_THE_GPU = "not-the-gpu"  # no finding: our test could not run, so the verdict is unknown
_UVM, _UNEXPLAINED = "uvm-bad-state", "cuda-failed"


class CudaError(NamedTuple):
    """Our own test knows its device and began in a fresh process, so it always has one cause."""

    code: int | None  # None if the library or the function could not be found
    phase: Phase
    target: Target | None = None  # None in a log, and where cuInit failed
    call: str = ""
    logged: Entry | None = None


def causes_of(context: Context, error: CudaError) -> Faults:
    """The faults that it may mean. There are none where another message says more."""
    if error.code == NOT_READY and context.driver.confidential == "not-ready":
        return (_UNEXPLAINED,)
    if error.code in FAULT_OF_CODE:
        return (FAULT_OF_CODE[error.code],)
    if not error.logged and (fault := _fault_of_our_test(error)):
        return (fault,)
    if error.code in (NO_DEVICE, OPERATING_SYSTEM, UNKNOWN) and (
        fault := _node_fault(context, error)
    ):
        return (fault,)
    found = without_the_disproved(context, _BY_CODE.get(error.code or 0, _usual)(context, error))
    if found == (_UVM,) and (context.host.wsl or reload_cannot_cure(context)):
        return (_UNEXPLAINED,)
    return found


def without_the_disproved(context: Context, suspects: Faults) -> Faults:
    """Of several faults, those that the rest of the evidence leaves."""
    if len(suspects) > 1 and context.gpus:  # nvidia-smi has answered there
        suspects = tuple(one for one in suspects if one not in ("driver-not-loaded", "no-gpu"))
    elif len(suspects) > 1 and context.host.container and "driver-not-loaded" in suspects:
        return ("container-no-gpu",)
    if len(suspects) > 1 and context.cuda_works:
        return tuple(one for one in suspects if one not in (_UVM, "container-no-gpu")) or suspects
    return suspects


def allocator_ran_out(context: Context) -> bool:
    return bool(context.evidence.text and context.evidence.text.allocations)


def _fault_of_our_test(error: CudaError) -> str | None:
    lacks_a_function = error.code is None and error.call.startswith("cu")
    if error.code in NO_PTX_COMPILER:
        return NOT_THE_GPU
    if error.phase == "running":  # CUDA worked there moments ago, so the set-up is not in question
        crowded = error.code in (OUT_OF_MEMORY, UNAVAILABLE)
        return NOT_THE_GPU if crowded or lacks_a_function else _UNEXPLAINED
    if lacks_a_function:
        return "driver-too-old"
    return "cuda-library-missing" if error.call == "dlopen" else None


def _node_fault(context: Context, error: CudaError) -> str | None:
    if blocked_nodes(context):
        return "container-lost-gpu" if lost_cgroup_rules(context) else "device-permission"
    if uvm_node_problem(context) and not (error.logged and context.cuda_works):
        return "uvm-node-broken"
    return None


def _usual(_: Context, error: CudaError) -> Faults:
    return error.logged.faults if error.logged else (_UNEXPLAINED,)


def _out_of_memory(context: Context, error: CudaError) -> Faults:
    """CUDA's own error has no figures, and the size of the request says nothing."""
    if error.logged:
        return _out_of_memory_on_some_gpu(context, error.phase)
    if error.target and _may_be_full(context, error.target):
        return (NOT_THE_GPU,)
    return (_UNEXPLAINED,) if context.host.address_space_limit else (_UVM,)


def _may_be_full(context: Context, target: Target) -> bool:
    memory = got(target.device.memory)
    if memory is None or target.gpu.shares_system_memory or context.usages[target].mps:
        return True
    return not (memory.has_ample_room or memory.free > memory.total / 2)


def _out_of_memory_on_some_gpu(context: Context, phase: Phase) -> Faults:
    if allocator_ran_out(context) or context.messages_of("too-large", "taken-at-start"):
        return ()
    memories = {one: memory for one in context.targets if (memory := got(one.device.memory))}
    if full := [context.usages[one] for one, memory in memories.items() if memory.nearly_full]:
        return ("ghost-memory",) if any(usage.ghostly for usage in full) else ("gpu-occupied",)
    # A card is empty after any job has died, so that is a clue only if the job had just begun.
    if phase == "running":
        return ("out-of-memory", "gpu-occupied", _UVM)
    empty = bool(memories) and all(one.free > 0.75 * one.total for one in memories.values())
    haunted = any(usage.ghostly for usage in context.usages.values())
    if ((empty and not haunted) or context.has_slept) and not context.cuda_works:
        return (_UVM,)
    return (
        "gpu-occupied",
        _UVM,
        "ghost-memory",
        "stray-context" if phase == "joining" else "out-of-memory",
    )


def _unavailable(context: Context, error: CudaError) -> Faults:
    gpus = [error.target.gpu] if error.target else context.gpus
    modes = {got(gpu.compute_mode) for gpu in gpus} - {None}
    if not error.logged:
        if error.target and COMPUTE_EXCLUSIVE in modes:
            return (NOT_THE_GPU,)
        return _whole_module(context)
    if COMPUTE_PROHIBITED in modes:
        return ("compute-prohibited",)
    if COMPUTE_EXCLUSIVE in modes:
        return ("exclusive-mode-busy",)
    if context.has_slept or (modes and all(usage.idle for usage in context.usages.values())):
        return (_UVM,)
    return (_UVM, "gpu-occupied") if modes else ("exclusive-mode-busy", _UVM, "gpu-occupied")


def _unknown(context: Context, error: CudaError) -> Faults:
    if not error.logged:
        return _whole_module(context)
    modules = got(context.host.modules) or {}
    if context.messages_of("uvm-missing") or ("nvidia" in modules and "nvidia_uvm" not in modules):
        return ("uvm-node-broken",)
    if error.phase != "running" or _uvm_has_suffered(context) or reload_cannot_cure(context):
        return (_UVM,)
    return (_UVM, "gpu-fell-off-bus")


def _whole_module(context: Context) -> Faults:
    """A fatal UVM error blocks every GPU, so a neighbour that works rules it out."""
    return (_UNEXPLAINED,) if context.cuda_works else (_UVM,)


def _launch_failed(context: Context, error: CudaError) -> Faults:
    if error.phase == "starting" or _uvm_has_suffered(context):
        return (_UVM,)
    return ("app-gpu-fault", _UVM, "gpu-fell-off-bus")


def _uvm_has_suffered(context: Context) -> bool:
    return context.has_slept or bool(context.events_of("uvm-fatal"))


def _not_initialised(context: Context, error: CudaError) -> Faults:
    if not error.logged:
        return (_UNEXPLAINED,)
    if error.phase == "forked" or context.messages_of("forked"):
        return ("cuda-fork",)
    return ("cuda-fork", _UVM, "fabric-manager-down")


def _no_such_device(context: Context, error: CudaError) -> Faults:
    if not error.logged and error.target is None and context.host.visible_devices is not None:
        return ("invalid-visible-devices",)
    if error.logged and error.code == NO_DEVICE and context.shows("in-ray"):
        return ("invalid-visible-devices",)  # Ray hides every GPU from a task that asks for none
    undivided = any(gpu.partitioned and not gpu.mig for gpu in context.gpus)
    if error.logged and error.code == NO_DEVICE and undivided:
        return ("mig-no-instances", "invalid-visible-devices")
    return _usual(context, error)


_BY_CODE: dict[int, Callable[[Context, CudaError], Faults]] = {
    OUT_OF_MEMORY: _out_of_memory,
    NOT_INITIALIZED: _not_initialised,
    UNAVAILABLE: _unavailable,
    NO_DEVICE: _no_such_device,
    INVALID_DEVICE: _no_such_device,
    OPERATING_SYSTEM: lambda *_: ("device-permission",),
    LAUNCH_FAILED: _launch_failed,
    UNKNOWN: _unknown,
}
