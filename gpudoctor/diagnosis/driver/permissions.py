"""Rules about a working driver that this process is kept away from."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_failures import failures, seen_in
from gpudoctor.diagnosis.driver.device_nodes import BlockedNode, blocked_nodes, lost_cgroup_rules
from gpudoctor.diagnosis.environment import RESTART_WSL
from gpudoctor.diagnosis.gpu.commands import smi_selector
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.gpu import COMPUTE_PROHIBITED, NVML_NO_PERMISSION, NVML_UNKNOWN
from gpudoctor.model.host import CONTROL_NODE
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_BLOCKED_BY_OS = 17
_HIDDEN = (100, 101)


def _container_lost_gpu(context: Context) -> bool:
    nvml, host = context.nvml_failure, context.host
    if nvml.code == NVML_UNKNOWN and (
        nvml.is_logged or (host.container and host.node(CONTROL_NODE))
    ):
        return True  # a paste does not show the nodes, but only a container's NVML fails like this
    is_refused = nvml.code in (NVML_NO_PERMISSION, _BLOCKED_BY_OS, NVML_UNKNOWN)
    return is_refused and lost_cgroup_rules(context)


@Rule("device-permission", reads=("host.nodes",))
def device_permission(context: Context) -> Claims:
    """This process may not open the driver's device nodes.

    What was seen: NVML error 4 or 17, CUDA error 304, or a node that refuses this user.
    Why it matters: The GPU may be fine, but no job of this user's can reach it.
    What to do: Join the nodes' group, or ask the scheduler or the sandbox for the devices.
    When this is wrong: A cluster may keep GPUs from anything outside a job, on purpose.
    Sources: nvml.h, cuda.h.
    """
    found, nodes = failures(context, "device-permission"), blocked_nodes(context)
    refused = context.nvml_failure.code in (NVML_NO_PERMISSION, _BLOCKED_BY_OS) or (
        context.nvml_failure.code == NVML_UNKNOWN and bool(nodes)
    )
    foreseen = bool(nodes and context.gpus) and not context.cuda_works and not failures(context)
    if _container_lost_gpu(context) or not (refused or found or foreseen):
        return
    advice, command = _how_to_get_access(context, nodes)
    yield Claim(
        "Access to the driver is blocked.",
        seen=[
            *(context.nvml_failure.seen if refused else seen_in(found)),
            *(node.text for node in nodes),
        ],
        advice=advice,
        commands=[command],
        confidence="likely" if foreseen else "confirmed",
    )


def _how_to_get_access(context: Context, nodes: list[BlockedNode]) -> tuple[str, str]:
    nvml, reasons = context.nvml_failure, {node.reason for node in nodes}
    # WSL has /dev/dxg in place of those nodes, and is where people meet code 17.
    if context.host.wsl or (nvml.is_logged and context.shows("nvml-blocked")):
        advice = (
            "Under WSL, a container needs /dev/dxg: start it with --gpus all, and set no-cgroups = "
            "false in /etc/nvidia-container-runtime/config.toml. Elsewhere a sandbox is in the "
            "way. If WSL itself fails too, then in Windows:"
        )
        return advice, RESTART_WSL
    advice = "A sandbox or a security policy is in the way. Run outside it, or allow the devices."
    if nvml.is_logged and nvml.code == NVML_NO_PERMISSION:
        advice = "Join the group that owns the nodes, or give the container the devices."
    elif "EPERM" in reasons:
        advice = "Ask the scheduler or the container runtime for a GPU."
    elif "EACCES" in reasons:
        advice = "Join the group that owns the nodes, often video, and log in again."
    elif nodes:
        advice = f"Remove what is mounted over {CONTROL_NODE}, or recreate the container."
    return advice, "ls -l /dev/nvidia*"


@Rule("container-lost-gpu", follows=("gpu-fell-off-bus",))
def container_lost_gpu(context: Context) -> Claims:
    """A running container has lost its access to the GPU.

    What was seen: The device nodes are still there, but NVML fails and the cgroup forbids them.
    Why it matters: `systemctl daemon-reload` on the host drops device rules that the NVIDIA
    runtime hook added behind systemd's back. The host is healthy.
    What to do: Recreate the container. CDI or explicit `--device` options prevent a repeat.
    When this is wrong: In a new container, `no-cgroups = true` in the toolkit looks the same.
    Sources: NVIDIA Container Toolkit.
    """
    found = failures(context, "container-lost-gpu")
    if found or _container_lost_gpu(context):
        yield Claim(
            "This container has lost its access to the GPU.",
            action="restart-container",
            seen=[
                *(seen_in(found) or context.nvml_failure.seen),
                *(node.text for node in blocked_nodes(context)),
            ],
            advice="Recreate the container. To prevent this, pass the GPU through CDI.",
            confidence="confirmed" if lost_cgroup_rules(context) else "likely",
        )


@Rule("compute-prohibited", reads=("gpu.compute_mode",))
def compute_prohibited(context: Context) -> Claims:
    """The GPU's compute mode forbids every CUDA context.

    What was seen: NVML reports the compute mode as prohibited.
    Why it matters: Every job fails with "device busy or unavailable".
    What to do: Have root set the default mode.
    When this is wrong: Some sites set it on purpose. Leave that GPU out with `--gpu`.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        if got(gpu.compute_mode) == COMPUTE_PROHIBITED:
            yield Claim(
                "The compute mode is set to prohibited.",
                [ref(gpu)],
                commands=[f"sudo nvidia-smi {smi_selector(gpu)}-c DEFAULT"],
            )


def _ask_for_the_gpu(context: Context, message: Message) -> Remedy:
    if context.shows("in-ray"):
        advice = (
            "Ray shows a task or an actor only the GPUs that it asks for. Declare it with "
            "@ray.remote(num_gpus=1), and use cuda:0 inside it."
        )
        return Remedy(
            advice, summary="A Ray worker used a GPU that it was not given.", action="fix-job"
        )
    advice = (
        "Ordinals count from 0 among the visible GPUs: with CUDA_VISIBLE_DEVICES=2,3, use cuda:0 "
        "and cuda:1. Start no more ranks than GPUs, and give torch.load a map_location."
    )
    if context.host.slurm_job:
        advice += " With Slurm's --gpus-per-task=1, each rank sees only cuda:0."
    return Remedy(advice, "nvidia-smi -L; printenv CUDA_VISIBLE_DEVICES", action="fix-job")


_INVALID_VISIBLE_DEVICES_REMEDIES = dict.fromkeys(
    ("cuda-ordinal", "cuda-no-device"), _ask_for_the_gpu
)


@Rule("invalid-visible-devices", of_the_job=True, remedies=_INVALID_VISIBLE_DEVICES_REMEDIES)
def invalid_visible_devices(context: Context) -> Claims:
    """CUDA_VISIBLE_DEVICES hides GPUs that it seems meant to show.

    What was seen: The value leaves no GPU (an error), or part of it is ignored (a warning).
    It is also an error if `--ranks` names a device that the job would not see.
    Why it matters: CUDA stops at the first entry that it cannot use, and a repeat voids the list.
    nvidia-smi ignores the variable, so it still shows every GPU.
    What to do: Correct or unset the variable. Inside a Slurm job or a container, count from 0.
    When this is wrong: An empty value is also the way to force a job onto the CPU.
    Sources: Measured on driver 580.
    """
    evidence, failure = context.evidence, context.driver.failure
    visibility, nccl = evidence.visibility, evidence.nccl
    if nccl and nccl.unresolved and context.gpus:
        yield Claim(
            f"--ranks puts a rank on device {nccl.unresolved}, which is not among those visible.",
            action="fix-job",
            seen=[f"This check covers {list_text(target.label for target in context.targets)}."],
            advice="Start fewer ranks. Their ordinals count from 0 among the visible devices.",
        )
    if visibility is None:
        return
    # If CUDA finds no device, the value is wrong even though we expected it to work.
    refused = bool(failures(context, "invalid-visible-devices")) or bool(
        failure and failure.code in _HIDDEN and context.cuda_works
    )
    if visibility.visible and not refused and not visibility.problem:
        return
    fatal = refused or not visibility.visible
    effect = "hides every GPU" if fatal else "is only partly understood"
    reason = visibility.problem or str(failure)
    yield Claim(
        f"CUDA_VISIBLE_DEVICES={context.host.visible_devices!r} {effect}.",
        action="fix-job",
        seen=[f"{reason[:1].upper()}{reason[1:]}." if visibility.problem else f"{reason}."],
        advice="Correct it, or show every GPU:",
        commands=["unset CUDA_VISIBLE_DEVICES"],
        severity="error" if fatal else "warning",
    )
