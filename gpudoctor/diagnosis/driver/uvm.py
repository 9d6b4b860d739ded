"""Rules about nvidia_uvm, without which nvidia-smi works and CUDA does not."""

from gpudoctor.catalog.codes import OUT_OF_MEMORY
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.cuda_failures import Failure, codes_in, failures, seen_in
from gpudoctor.diagnosis.driver.device_nodes import uvm_node_problem
from gpudoctor.diagnosis.driver.sleep import sleep_history
from gpudoctor.diagnosis.gpu.xid_claims import reload_cannot_cure
from gpudoctor.diagnosis.occupancy.allocations import blamed, working
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.host import UVM_NODE, Host
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text, size_text


def uvm_refuses(context: Context) -> bool:
    return got(context.host.uvm_open) == "EIO" and not context.cuda_works


_UVM_BAD_STATE_REMEDIES = {
    "uvm-refuses": Remedy(command="gpudoctor fix --reset-uvm", action="reload-uvm")
}


@Rule(
    "uvm-bad-state",
    reads=("host.uvm_open",),
    follows=("driver-library-mismatch", "container-lost-gpu"),
    remedies=_UVM_BAD_STATE_REMEDIES,
    consults=("device.memory",),
)
def uvm_bad_state(context: Context) -> Claims:
    """nvidia-smi looks fine, but CUDA fails: the nvidia_uvm module is in a bad state.

    What was seen: NVML answers, yet opening /dev/nvidia-uvm gives EIO, or a fresh process gets
    CUDA error 999, 719 or 46, or runs out of memory on a nearly empty card. A full card, a broken
    node, a version mismatch, a lost GPU and an ECC fault have been ruled out.
    Why it matters: One fatal error, often from a sleep with CUDA in use, blocks every new CUDA
    process until the module is reloaded.
    What to do: Run `gpudoctor fix --reset-uvm`. It needs no reboot and leaves the desktop alone.
    If it comes after each sleep, see `--survive-sleep` and `--heal-on-resume`.
    When this is wrong: A failing card can give the same errors. Then the reload will not cure it.
    Sources: cuda.h; NVIDIA's open kernel modules.
    """
    found, curable = failures(context, "uvm-bad-state"), not reload_cannot_cure(context)
    refuses = curable and uvm_refuses(context) and bool(context.gpus)
    pasted = curable and context.pasted_events("uvm-fatal")
    on_an_empty_card = [
        line for one, _ in blamed(context, "uvm-bad-state") for line in working(one)
    ]
    if not (found or refuses or pasted or on_an_empty_card):
        return
    claim = Claim(
        "NVML answers, but CUDA does not work: nvidia_uvm is in a bad state.",
        action="reload-uvm",
        seen=seen_in(found) + on_an_empty_card + _free_memory(found),
        confidence="confirmed" if refuses or any(one.target for one in found) else "likely",
        facts=codes_in(found),
    )
    if context.cuda_works:  # on other GPUs, so it is not the whole node's fault
        claim.gpus = [gpu for failure in found for gpu in failure.gpus]
    if refuses:
        claim.seen.append(f"Opening {UVM_NODE} gives an I/O error.")
    claim.seen += _uvm_history(context)
    if refuses or not all(failure.message for failure in found):
        claim.advice, claim.commands = _how_to_reload(context.host)
    else:
        claim.summary = (
            "CUDA does not work, in the way that it fails with nvidia_uvm in a bad state."
        )
        claim.advice = (
            "A missing device node looks the same. On the host, this tells, and repairs either:"
        )
        claim.commands = ["gpudoctor fix"]
    yield claim


def _how_to_reload(host: Host) -> tuple[str, list[str]]:
    command = "gpudoctor fix --reset-uvm"
    if host.healing and (pids := host.healing.still_there):
        command += "".join(f" --stop {pid}" for pid in pids)
        return "Save its work and close it, and run `gpudoctor fix`. Or to end it:", [command]
    return "On the host, not in this container:" if host.container else "", [command]


def _free_memory(found: list[Failure]) -> list[str]:
    starved = (one.target for one in found if one.target and one.error.code == OUT_OF_MEMORY)
    return [
        f"{target.label} has {size_text(memory.free)} free."
        for target in starved
        if (memory := got(target.device.memory))
    ]


def _uvm_history(context: Context) -> list[str]:
    lines: list[str] = [cite(event) for event in context.events_of("uvm-fatal")[-1:]]
    if context.host.has_slept:
        lines.append(sleep_history(context.host))
    elif context.has_slept:
        resumed = context.events_of("resumed") or context.messages_of("resumed")
        lines.append(cite(resumed[-1]))
    if holders := [holder.whereabouts for holder in context.host.all_holders if holder.pins_uvm]:
        lines.append(f"The module is held by {list_text(holders, most=4)}.")
    if context.host.healing:
        lines.append(context.host.healing.sentence)
    return lines


_UVM_NODE_BROKEN_REMEDIES = {"uvm-missing": Remedy(command="gpudoctor fix")}


@Rule("uvm-node-broken", reads=("host.nodes", "host.majors"), remedies=_UVM_NODE_BROKEN_REMEDIES)
def uvm_node_broken(context: Context) -> Claims:
    """/dev/nvidia-uvm is missing, stale or not the driver's device.

    What was seen: Its number differs from /proc/devices, or it is absent and CUDA fails.
    Why it matters: CUDA gives error 999, just as for `uvm-bad-state`, but a reload is not the cure.
    What to do: Run `gpudoctor fix`. Restart a container that has kept an old node.
    When this is wrong: With nvidia-modprobe installed, the next CUDA program repairs the node.
    Sources: Measured on driver 580.
    """
    problem, found = uvm_node_problem(context), failures(context, "uvm-node-broken")
    present = bool(context.host.node(UVM_NODE)) and "nvidia-uvm" in (got(context.host.majors) or {})
    if not problem or context.cuda_works or not (found or (present and context.gpus)):
        return
    claim = Claim(
        f"{problem}.",
        seen=seen_in(found),
        commands=["gpudoctor fix"],
        confidence="confirmed" if found else "likely",
    )
    if context.host.container:
        claim.action, claim.commands = "restart-container", []
        claim.advice = (
            "Run `gpudoctor fix` on the host if it fails there too, then restart the container."
        )
    yield claim
