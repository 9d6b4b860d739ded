"""The rule about a driver that is not set up to survive a sleep."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.host import Host, initramfs_advice
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text, duration_text


def sleep_history(host: Host) -> str:
    if host.seconds_asleep >= 1:
        return f"This machine has slept for {duration_text(host.seconds_asleep)} since it booted."
    return f"This machine has slept {count_text(host.suspends, 'time')} since it booted."


_SLEEP_UNSAFE_REMEDIES = {
    "sleep-refused": Remedy(command="gpudoctor fix --survive-sleep"),
    "resume-refused": Remedy("Take the nvidia modules out of the initramfs, and rebuild it."),
}


@Rule(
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
    seen = [sleep_history(host), f"NVreg_PreserveVideoMemoryAllocations is {setup.preserve}."]
    if not setup.announced:
        seen.append("Neither NVIDIA's sleep services nor its kernel notifiers are on.")
    claim = Claim(
        "CUDA may stop working after the next sleep.",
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
