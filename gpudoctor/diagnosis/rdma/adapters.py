"""Rules about InfiniBand, RoCE and EFA."""

from collections.abc import Iterable

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.ranks import KILLS_A_RANK
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.node.counters import rises
from gpudoctor.diagnosis.node.kernel_lines import from_line, latest
from gpudoctor.diagnosis.rdma.link_events import flapping, left_down, of_adapters
from gpudoctor.diagnosis.rdma.port_states import (
    CHECK_THE_CABLE,
    MOVE_THE_INSTANCE,
    about_port,
    down_claims,
    slow_claims,
)
from gpudoctor.diagnosis.rdma.ports import Ports
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.diagnosis.weight import State
from gpudoctor.text.units import MIB, list_text

_LOW_MEMLOCK = 64 * MIB  # the highest of the defaults that distributions set
_REPLACE_IT = "Power-cycle the machine. If it returns, have the adapter reseated or replaced."


@Rule("rdma-port-down", consults=("host.rdma",), blames_gpus=False, check="rdma")
def rdma_port_down(context: Context) -> Claims:
    """An InfiniBand, RoCE or EFA port that jobs use is not active.

    What was seen: A port that is down while the same port is up on most cards of its role, one that
    was up earlier in this boot, one stuck in INIT, or fewer than the policy's `rdma_ports`. Without
    a policy it is an error only where the port is certainly missed. Where every port is in INIT
    the subnet manager has stopped, which is a warning: no node should be drained for it.
    Why it matters: A job across nodes fails to start, hangs, or runs at the pace of the lost rail.
    What to do: Check the cable and the switch's port. For INIT, check the subnet manager.
    When this is wrong: A card may be left uncabled among cabled ones. Set `rdma_ports` to say so.
    Sources: The kernel's sysfs-class-infiniband; NVSentinel's rule for uncabled ports.
    """
    ports = Ports(context)
    yield from _for_this_machine(
        context, [*down_claims(context, ports), *left_down(context, ports)]
    )


@Rule("rdma-degraded", "warning", consults=("host.rdma",), blames_gpus=False, check="rdma")
def rdma_degraded(context: Context) -> Claims:
    """RDMA is slower or less steady than it should be.

    What was seen: A port slower than its peers, or than the policy's `rdma_rate`, which is an
    error. A link that went down three times in six hours. Error counters that grew. A hot or faulty
    transceiver. No way to do GPUDirect. A memlock limit of 64 MiB or less.
    Why it matters: Every collective waits for its slowest link, and one drop can end a job.
    What to do: Follow the finding's next step.
    When this is wrong: A switch that restarts drops its links. A job on one node needs no RDMA.
    Sources: The kernel's sysfs-class-infiniband and mlx5 driver; NCCL's net_ib.cc.
    """
    yield from _for_this_machine(context, _degraded(context, Ports(context)))


def _for_this_machine(context: Context, claims: Iterable[Claim]) -> Claims:
    """Nobody can reach a cable from inside a virtual machine."""
    for claim in claims:
        if context.host.virtual and claim.action == "inspect-hardware" and not claim.commands:
            claim.advice = MOVE_THE_INSTANCE
        yield claim


def _degraded(context: Context, ports: Ports) -> Claims:
    yield from slow_claims(context, ports)
    yield from flapping(context, ports)
    grown = rises(context.evidence)
    for port in ports.judged:
        if port.is_active and port.name in grown:
            claim = about_port(port, f"The port had {list_text(grown[port.name])}.", "warning")
            claim.facts = {rise.counter: rise.grown for rise in grown[port.name]}
            yield claim
    yield from _cabling(context, ports)
    if ports.for_jobs():
        yield from _set_up(context, ports)


def _cabling(context: Context, ports: Ports) -> Claims:
    for name, event in of_adapters(
        ports, latest(context, "cable-error", "module-hot", "slot-power")
    ):
        if event.kind == "cable-error":
            summary = "The adapter reports a fault in its cable or transceiver."
            yield from from_line(event, name, summary, CHECK_THE_CABLE, "glitch")
        elif event.kind == "module-hot":
            summary = "The adapter or its transceiver is too hot."
            yield from from_line(event, name, summary, "Check the airflow over it.", "glitch")
        elif event.age is None:  # good machines log it at each boot
            summary = "The adapter's slot offers less power than it asks for."
            yield from from_line(event, name, summary, "It matters only if a link fails.", "note")


def _set_up(context: Context, ports: Ports) -> Claims:
    rdma, limit = ports.rdma, ports.rdma.memlock
    if limit is not None and limit <= _LOW_MEMLOCK:
        if context.host.container:
            advice = "Start the container with --ulimit memlock=-1, or with CAP_IPC_LOCK."
        else:
            advice = (
                "Set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity "
                "in the unit that starts jobs, such as slurmd's."
            )
        yield Claim(
            f"A job may lock only {limit >> 10:,} KiB of memory, and RDMA locks all that it sends.",
            advice=advice,
            confidence="likely",
            facts={"memlock": limit},
            subject="the memlock limit",
        )
    could_use_it = any(gpu.name and "GeForce" not in gpu.name for gpu in context.gpus)
    # EFA's driver reaches GPU memory by itself, and Grace has no need to.
    has_its_own = all(port.is_efa for port in ports.for_jobs()) or any(
        gpu.shares_system_memory for gpu in context.gpus
    )
    if rdma.gpu_direct is False and could_use_it and not has_its_own:
        yield Claim(
            "The adapters cannot reach GPU memory, so every transfer is copied through the host.",
            seen=[
                "nvidia_peermem is not loaded, and DMA-BUF takes the open module and Linux 5.12."
            ],
            advice="Change to NVIDIA's open kernel module, or with MLNX_OFED or DOCA, on the host:",
            commands=["sudo modprobe nvidia_peermem"],
            confidence="likely",
            subject="GPUDirect RDMA",
        )


@Rule(
    "rdma-error",
    consults=("host.rdma",),
    follows=(*KILLS_A_RANK, "rdma-port-down"),
    blames_gpus=False,
    check="rdma",
)
def rdma_error(context: Context) -> Claims:
    """An InfiniBand, RoCE or EFA adapter failed, or jobs cannot open it.

    What was seen: NCCL got a completion with an error or a fatal event from an adapter, or could
    not connect a queue pair. Or an adapter has left the bus, logged a firmware failure, or has an
    active port but no verbs device.
    Why it matters: The job dies or hangs, and the GPUs are not at fault.
    What to do: Check the ports on both nodes, and keep NCCL to the adapters that are connected.
    When this is wrong: A peer that has died gives its partners error 12 too.
    Sources: NCCL's net_ib.cc and its troubleshooting guide; the kernel's mlx5 driver.
    """
    ports = Ports(context)
    yield from _failed_adapters(context, ports)
    yield from _without_verbs(context, ports)
    yield from _failed_transfers(context)


def _failed_adapters(context: Context, ports: Ports) -> Claims:
    for adapter in ports.adapters:
        if adapter.off_the_bus:
            yield Claim(
                "The adapter has dropped off the PCIe bus.",
                action="reboot",
                advice=_REPLACE_IT,
                subject=adapter.name,
            )
    working = {port.adapter.name for port in ports.judged if port.is_active}
    for name, event in of_adapters(ports, latest(context, "adapter-failed")):
        summary = "The adapter's firmware failed or stopped answering."
        state: State = "recovered" if name in working else "untested"
        yield from from_line(event, name, summary, _REPLACE_IT, "reboot", state)


def _without_verbs(context: Context, ports: Ports) -> Claims:
    lacking = ["missing", "no-module"]
    if ports.rdma.has_devices:
        lacking.append("no-node")
    policy, used = context.request.policy, ports.for_jobs()
    if ports.is_settling or not (found := [one for one in used if one.adapter.verbs in lacking]):
        return
    # With none at all, the site may have no use for RDMA.
    is_meant = len(found) < len(used) or any(port.role == "compute" for port in found)
    is_certain = is_meant or bool(policy and policy.rdma_ports)
    has_module = all(port.adapter.verbs != "no-module" for port in found)
    yield Claim(
        "The port is active, but there is no verbs device by which a job could open it.",
        action="reboot" if has_module else "fix-setup",
        advice="When the node is idle, reboot it." if has_module else "Load the module:",
        commands=[] if has_module else ["sudo modprobe ib_uverbs"],
        severity="error" if is_certain else "warning",
        confidence="confirmed" if is_certain else "likely",
        subject=list_text(dict.fromkeys(port.adapter.name for port in found)),
    )


def _failed_transfers(context: Context) -> Claims:
    for message in showing(context, "rdma-error"):
        gravity = context.gravity(message)
        assert gravity
        claim = Claim(
            "A transfer between the nodes' network adapters failed.",
            seen=[cite(message)],
            advice="Unless the peer had died first, check both nodes' ports with ibstat. Name only "
            "the connected adapters in NCCL_IB_HCA; on RoCE, check NCCL_IB_GID_INDEX too.",
            severity=gravity.severity,
            confidence=gravity.confidence,
            subject="the network",
        )
        if message.survived:
            claim.summary = "A network adapter reported an error, and the job went on."
        elif not context.shows("rdma-off"):
            claim.advice += " Until then, this goes around it, slowly:"
            claim.commands = ["export NCCL_IB_DISABLE=1"]
        yield claim
