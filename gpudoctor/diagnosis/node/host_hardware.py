"""The rule about the host's memory, processors and drives."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import rises
from gpudoctor.diagnosis.node.kernel_lines import from_line, latest
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.node import HostHardware
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text

_MEMORY = "Take the node out of service, and have that memory tested or replaced."
_IF_IT_GROWS = (
    "A desktop's controller may count one at boot. If the count grows, have that memory tested; "
    "checks with --history notice that."
)
_DRIVE = "Power-cycle the machine. If the drive fails again, have it replaced."
_PROCESSOR = "Look the error up in the BMC's event log, and send both to the server's vendor."


@Rule("host-hardware-error", consults=("host.hardware",), blames_gpus=False, check="host")
def host_hardware_error(context: Context) -> Claims:
    """The host's memory, a processor or an NVMe drive has failed.

    What was seen: An uncorrected memory error since the boot, or an NVMe controller that the kernel
    calls dead. In the kernel log also a machine check, weighed by its age as an Xid is. Corrected
    errors are no fault.
    Why it matters: The kernel kills the job that meets the error, or the machine stops.
    What to do: Take the node out of service, and have the part that is named replaced.
    When this is wrong: The dead drive may be one that no job uses. The EDAC drivers of Intel's
    desktops can count an error at boot, so there it is a warning unless the count grows.
    Sources: The kernel's EDAC, x86 MCE, APEI and NVMe drivers.
    """
    hardware = got(context.host.hardware) or HostHardware()
    for module in hardware.memory or []:
        errors = count_text(module.uncorrected, "uncorrected error")
        claim = Claim(
            f"The host's memory has had {errors} since the boot.",
            action="inspect-hardware",
            advice=_MEMORY,
            facts={"uncorrected": module.uncorrected},
            subject=module.place,
        )
        if module.desktop_controller and module.desktop_controller not in rises(context.evidence):
            claim.severity, claim.confidence, claim.action = "warning", "possible", "none"
            claim.advice = _IF_IT_GROWS
        yield claim
    for drive, state in hardware.drives.items():
        if state == "dead":
            yield Claim("The NVMe drive is dead.", action="reboot", advice=_DRIVE, subject=drive)
    yield from _logged(context, hardware)


def _logged(context: Context, hardware: HostHardware) -> Claims:
    if not hardware.memory:  # or the counts have said it
        summary = "The host's memory had an error that could not be corrected."
        for event in latest(context, "memory-error"):
            yield from from_line(
                event, event.part or "the host's memory", summary, _MEMORY, "inspect"
            )
    # Every processor may log the same one.
    for event in context.node_events("machine-check")[-1:]:
        summary = "The host had a machine check that could not be corrected."
        yield from from_line(event, event.part or "the host", summary, _PROCESSOR, "inspect")
    for event in context.node_events("old-machine-check")[-1:]:
        summary = "A processor holds an uncorrected error, which may have ended the last boot."
        yield from from_line(event, event.part, summary, _PROCESSOR, "glitch")
    for event in latest(context, "drive-dead"):
        state = hardware.drives.get(event.part)
        if state != "dead":
            summary = "The NVMe drive stopped answering, and the kernel gave it up."
            yield from from_line(
                event, event.part, summary, _DRIVE, "reboot", "recovered" if state else "untested"
            )
