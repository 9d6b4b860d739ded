"""Which fault each CUDA error belongs to. One error code has many causes; each gets one owner."""

from typing import NamedTuple

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.analysis.messages import FAULT_OF_CODE, is_decided, suspects_of
from gpudoctor.diagnosis.analysis.xids import reload_cannot_cure
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, Target
from gpudoctor.model.host import CONTROL_NODE, UVM_NODE
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.model.report import GpuRef
from gpudoctor.model.results import CudaFailure

OUT_OF_MEMORY, UNAVAILABLE, NO_DEVICE, INVALID_DEVICE = 2, 46, 100, 101
OPERATING_SYSTEM, LAUNCH_FAILED, UNKNOWN = 304, 719, 999
NOT_THE_GPU = "not-the-gpu"  # no finding: the test could not run, so the verdict is unknown

# These four mean that the PTX compiler is missing or off.
_BY_CODE = FAULT_OF_CODE | dict.fromkeys((209, 218, 221, 223), NOT_THE_GPU)
_NVIDIA_MAJOR, _CONTROL_MINOR = 195, 255


class Failure(NamedTuple):
    target: Target | None  # None if cuInit failed and no device was tried
    error: CudaFailure
    fault: str
    message: Message | None = None  # where a log, and not our own test, shows it

    @property
    def gpus(self) -> list[GpuRef]:
        return [ref(self.target)] if self.target else []

    @property
    def seen(self) -> str:
        return str(self.message or f"{self.error}.")


def failures(context: Context, fault: str | None = None) -> list[Failure]:
    errors: list[tuple[Target | None, CudaFailure]] = [
        (target, target.device.test.failure)
        for target in context.targets
        if target.device.test.failure
    ]
    if not errors and context.driver.failure and context.targets and not context.cuda_works:
        errors = [(None, context.driver.failure)]
    found = [Failure(target, error, _blame(context, target, error)) for target, error in errors]
    for target in context.targets:
        # CUDA worked there moments ago, so the set-up and the module are not in question.
        if late := target.device.test.late_failure:
            crowded = late.code in (OUT_OF_MEMORY, UNAVAILABLE)
            lacks_call = late.code is None and late.call.startswith("cu")
            otherwise = NOT_THE_GPU if crowded or lacks_call else "cuda-failed"
            found.append(Failure(target, late, _BY_CODE.get(late.code or 0, otherwise)))
    for message in context.messages:
        if (code := CATALOG[message.kind].cuda) and is_decided(context, message):
            (blamed,) = suspects_of(context, message)
            found.append(Failure(None, CudaFailure("", code, message.kind), blamed, message))
    return [failure for failure in found if fault in (None, failure.fault)]


def seen_in(found: list[Failure]) -> list[str]:
    return list(dict.fromkeys(failure.seen for failure in found))


def _blame(context: Context, target: Target | None, error: CudaFailure) -> str:
    code = error.code
    if code is None:
        missing = {"dlopen": "cuda-library-missing"}.get(error.call, "driver-too-old")
        return missing if error.call.startswith(("cu", "dlopen")) else "cuda-failed"
    if code in _BY_CODE:
        return _BY_CODE[code]
    if target and _was_crowded_out(context, target, code):
        return NOT_THE_GPU
    if code in (NO_DEVICE, OPERATING_SYSTEM, UNKNOWN):
        if blocked_nodes(context):
            return "container-lost-gpu" if lost_cgroup_rules(context) else "device-permission"
        if uvm_node_problem(context):
            return "uvm-node-broken"
    if code == OPERATING_SYSTEM:
        return "device-permission"
    if code in (NO_DEVICE, INVALID_DEVICE):
        hidden = target is None and context.host.visible_devices is not None
        return "invalid-visible-devices" if hidden else "cuda-failed"
    if reload_cannot_cure(context) or (code == OUT_OF_MEMORY and context.host.address_space_limit):
        return "cuda-failed"
    # A fatal UVM error blocks every GPU, so a working neighbour rules it out for error 999.
    if code in (OUT_OF_MEMORY, LAUNCH_FAILED) or (
        code in (UNKNOWN, UNAVAILABLE) and not context.cuda_works
    ):
        return "cuda-failed" if context.host.wsl else "uvm-bad-state"
    return "cuda-failed"


def _was_crowded_out(context: Context, target: Target, code: int) -> bool:
    if code == UNAVAILABLE:
        return got(target.gpu.compute_mode) == COMPUTE_EXCLUSIVE
    if code != OUT_OF_MEMORY:
        return False
    memory = got(target.device.memory)
    if memory is None or target.gpu.shares_system_memory or context.usages[target].mps:
        return True
    return not (memory.has_ample_room or memory.free > memory.total / 2)


def uvm_node_problem(context: Context) -> str | None:
    """What is wrong with /dev/nvidia-uvm. Its absence matters only once CUDA has failed."""
    host = context.host
    majors, node = got(host.majors), host.node(UVM_NODE)
    if host.wsl or host.tegra or got(host.nodes) is None or majors is None:
        return None
    major = majors.get("nvidia-uvm")
    if major is None:
        unloaded = host.module("nvidia") and not host.module("nvidia_uvm")
        return "The nvidia_uvm module is not loaded" if unloaded else None
    if node is None:
        return f"{UVM_NODE} does not exist"
    if (node.major, node.minor) != (major, 0):
        return f"{UVM_NODE} is {node.identity}, but the driver is at {major}:0"
    return None


def blocked_nodes(context: Context) -> list[str]:
    """Why the nodes that these GPUs need cannot be used."""
    needed = [CONTROL_NODE, UVM_NODE, *(f"/dev/nvidia{gpu.minor}" for gpu in context.gpus)]
    reasons = {"EPERM": "a device cgroup forbids it", "EACCES": "its permissions forbid it"}
    problems = []
    for path in needed:
        node = context.host.node(path)
        if node and node.refusal:
            problems.append(f"{path}: {reasons.get(node.refusal, node.refusal)}.")
    control = context.host.node(CONTROL_NODE)
    if control and (control.major, control.minor) != (_NVIDIA_MAJOR, _CONTROL_MINOR):
        problems.append(f"{CONTROL_NODE} is {control.identity}, not device 195:255.")
    return problems


def lost_cgroup_rules(context: Context) -> bool:
    control = context.host.node(CONTROL_NODE)
    return bool(context.host.container and control and control.refusal == "EPERM")
