"""What is wrong with the device nodes that CUDA needs."""

from typing import NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.model.host import CONTROL_NODE, UVM_NODE
from gpudoctor.model.readings import got

_NVIDIA_MAJOR, _CONTROL_MINOR = 195, 255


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


def lost_cgroup_rules(context: Context) -> bool:
    control = context.host.node(CONTROL_NODE)
    return bool(context.host.container and control and control.refusal == "EPERM")


class BlockedNode(NamedTuple):
    reason: str  # an errno's name, or "replaced"
    text: str


def blocked_nodes(context: Context) -> list[BlockedNode]:
    needed = [CONTROL_NODE, UVM_NODE, *(f"/dev/nvidia{gpu.minor}" for gpu in context.gpus)]
    words = {"EPERM": "a device cgroup forbids it", "EACCES": "its permissions forbid it"}
    blocked = []
    for path in needed:
        node = context.host.node(path)
        if node and node.refusal:
            blocked.append(
                BlockedNode(node.refusal, f"{path}: {words.get(node.refusal, node.refusal)}.")
            )
    control = context.host.node(CONTROL_NODE)
    if control and (control.major, control.minor) != (_NVIDIA_MAJOR, _CONTROL_MINOR):
        blocked.append(
            BlockedNode("replaced", f"{CONTROL_NODE} is {control.identity}, not device 195:255.")
        )
    return blocked
