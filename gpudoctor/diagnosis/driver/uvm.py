"""Rules about a driver that is installed and reachable, but not working."""

from gpudoctor.catalog.codes import NOT_READY, OUT_OF_MEMORY
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_failures import Failure, codes_in, failures, seen_in
from gpudoctor.diagnosis.driver.device_nodes import uvm_node_problem
from gpudoctor.diagnosis.driver.hangs import HARDWARE
from gpudoctor.diagnosis.gpu.commands import reset_command
from gpudoctor.diagnosis.gpu.xid_claims import reload_cannot_cure
from gpudoctor.diagnosis.occupancy.allocations import blamed, working
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, rule
from gpudoctor.model.host import UVM_NODE, Host, initramfs_advice
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text, duration_text, list_text, size_text


def _sleep_history(host: Host) -> str:
    if host.seconds_asleep >= 1:
        return f"This machine has slept for {duration_text(host.seconds_asleep)} since it booted."
    return f"This machine has slept {count_text(host.suspends, 'time')} since it booted."


def _uvm_refuses(context: Context) -> bool:
    return got(context.host.uvm_open) == "EIO" and not context.cuda_works


_UVM_BAD_STATE_REMEDIES = {
    "uvm-refuses": Remedy("reload-uvm", command="gpudoctor fix --reset-uvm"),
}


@rule(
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
    refuses = curable and _uvm_refuses(context) and bool(context.gpus)
    pasted = curable and context.pasted_events("uvm-fatal")
    on_an_empty_card = [
        line for one, _ in blamed(context, "uvm-bad-state") for line in working(one)
    ]
    if not (found or refuses or pasted or on_an_empty_card):
        return
    seen = seen_in(found) + on_an_empty_card + _free_memory(found)
    if refuses:
        seen.append(f"Opening {UVM_NODE} gives an I/O error.")
    claim = Claim(
        "NVML answers, but CUDA does not work: nvidia_uvm is in a bad state.",
        [gpu for failure in found for gpu in failure.gpus] if context.cuda_works else [],
        action="reload-uvm",
        seen=seen + _uvm_history(context),
        advice="On the host, not in this container:" if context.host.container else "",
        commands=["gpudoctor fix --reset-uvm"],
        confidence="confirmed" if refuses or any(one.target for one in found) else "likely",
        facts=codes_in(found),
    )
    if healing := context.host.healing:
        claim.seen.append(healing.sentence)
        if healing.still_there:
            claim.advice = "Save its work and close it, and run `gpudoctor fix`. Or to end it:"
            claim.commands[0] += "".join(f" --stop {pid}" for pid in healing.still_there)
    if not refuses and all(failure.message for failure in found):  # no check has met it
        claim.summary = (
            "CUDA does not work, in the way that it fails with nvidia_uvm in a bad state."
        )
        claim.advice = (
            "A missing device node looks the same. On the host, this tells, and repairs either:"
        )
        claim.commands = ["gpudoctor fix"]
    yield claim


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
        lines.append(_sleep_history(context.host))
    elif context.has_slept:
        resumed = context.events_of("resumed") or context.messages_of("resumed")
        lines.append(cite(resumed[-1]))
    if holders := [holder.whereabouts for holder in context.host.all_holders if holder.pins_uvm]:
        lines.append(f"The module is held by {list_text(holders, most=4)}.")
    return lines


_UVM_NODE_BROKEN_REMEDIES = {
    "uvm-missing": Remedy("fix-setup", command="gpudoctor fix"),
}


@rule("uvm-node-broken", reads=("host.nodes", "host.majors"), remedies=_UVM_NODE_BROKEN_REMEDIES)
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
        action="fix-setup",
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


_SLEEP_UNSAFE_REMEDIES = {
    "sleep-refused": Remedy("fix-setup", command="gpudoctor fix --survive-sleep"),
    "resume-refused": Remedy(
        "fix-setup", advice="Take the nvidia modules out of the initramfs, and rebuild it."
    ),
}


@rule(
    "sleep-unsafe",
    "warning",
    blames_gpus=False,
    remedies=_SLEEP_UNSAFE_REMEDIES,
    consults=("host.sleep_setup",),
)
def sleep_unsafe(context: Context) -> Claims:
    """This machine sleeps, and the driver is not set up to survive it.

    What was seen: It has slept since boot, and video memory is not preserved or nothing tells the
    driver of a sleep.
    Why it matters: The next sleep with CUDA in use can leave nvidia_uvm in a bad state.
    What to do: Run `gpudoctor fix --survive-sleep`, then reboot.
    When this is wrong: You may always stop CUDA work first, or have sleep hooks of your own.
    Sources: The power management chapter of NVIDIA's Linux driver README.
    """
    host, setup = context.host, got(context.host.sleep_setup)
    if not (setup and host.has_slept and context.gpus) or setup.safe or host.container:
        return
    seen = [_sleep_history(host), f"NVreg_PreserveVideoMemoryAllocations is {setup.preserve}."]
    if not setup.announced:
        seen.append("Neither NVIDIA's sleep services nor its kernel notifiers are on.")
    claim = Claim(
        "CUDA may stop working after the next sleep.",
        action="fix-setup",
        seen=seen,
        commands=["gpudoctor fix --survive-sleep"],
        confidence="likely",
    )
    if setup.safe_after_reboot:
        claim.seen.append("The options are in modprobe.d, but the driver was loaded without them.")
        claim.action, claim.commands = "reboot", []
        claim.advice = (
            f"Reboot. If you have since they were written, the driver comes from the initramfs. "
            f"{initramfs_advice(setup)} `gpudoctor fix --survive-sleep` gives the command."
        )
    yield claim


@rule(
    "cuda-failed",
    caused_by=(*HARDWARE, "reset-required", "uvm-bad-state"),
    consults=("host.uvm_open",),
)
def cuda_failed(context: Context) -> Claims:
    """The active test failed with a CUDA error that no other fault id covers.

    What was seen: The named call failed in a fresh process. It is only a warning if a second try
    passed and no other GPU explains the first.
    Why it matters: A job would fail in the same way.
    What to do: Deal with the cause if one is linked. Otherwise reset the GPU.
    When this is wrong: A `ulimit -v`, an MPS limit or a vGPU licence is not the GPU's fault.
    Sources: cuda.h.
    """
    limit = context.host.address_space_limit
    for failure in failures(context, "cuda-failed"):
        claim = Claim(f"{failure.error}.", failure.gpus, action="reboot", advice="Reboot.")
        claim.facts = codes_in([failure])
        if failure.message:
            claim.summary, claim.seen = "CUDA failed.", [failure.seen]
        code = failure.error.code or 0
        if code == OUT_OF_MEMORY and limit:
            claim.action, claim.confidence = "fix-job", "likely"
            claim.seen = [f"The address space is limited to {size_text(limit)}."]
            claim.advice = "CUDA reserves far more addresses than memory. Lift the limit:"
            claim.commands = ["ulimit -v unlimited"]
        elif code == NOT_READY:  # any other cause of it is the fabric's
            claim.action = "fix-setup"
            claim.seen.append("Confidential computing is on, and the GPUs are not yet ready.")
            claim.advice = "Run your attestation, which makes them ready. To do without one:"
            claim.commands = ["sudo nvidia-smi conf-compute -srs 1"]
        elif code == 102 or 805 <= code <= 810:
            claim.action = "fix-setup"
            claim.advice = (
                "Check the vGPU licence." if code == 102 else "Check the MPS daemon's log."
            )
        elif context.host.wsl:
            claim.advice, claim.commands = "Restart WSL from Windows:", ["wsl --shutdown"]
        elif failure.target and not any(gpu.lost for gpu in context.gpus):
            claim.action, claim.advice = "reset-gpu", ""
            claim.commands = [reset_command(failure.target.gpu)]
        yield claim
    if failures(context):
        return
    if _uvm_refuses(context) and reload_cannot_cure(context):
        summary = f"Opening {UVM_NODE} gives an I/O error, which a reload will not cure."
        yield Claim(summary, action="reboot", advice="Reboot.")
    for target in context.targets:
        first = target.device.test.first_failure
        if first and target.device.test.passed and first.code not in (OUT_OF_MEMORY, 46, 100, 101):
            yield Claim(
                f"{first}, but a second try passed.",
                [ref(target)],
                action="none",
                advice="Check again. If it keeps happening, look for an Xid in the kernel log.",
                severity="warning",
                confidence="possible",
            )
