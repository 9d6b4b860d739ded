"""Xids, tied to a GPU and weighed."""

from collections import defaultdict

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS, Xid
from gpudoctor.diagnosis.context import (
    Context,
    quote,
    ref,
    reset_by_address,
    reset_command,
    unlisted,
)
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Action, Confidence, Severity
from gpudoctor.text.units import DAY, HOUR

_CLEANED_UP, _SET_ASIDE = 45, 63
_CURES: dict[str, Action] = {
    "reset": "reset-gpu",
    "reboot": "reboot",
    "inspect": "inspect-hardware",
}

_ADVICE: dict[Action, str] = {
    "reset-gpu": "Stop its jobs and reset it. If the error returns, contact the vendor.",
    "reboot": "Reboot. If the error returns, check the card's seating, power and cooling.",
    "inspect-hardware": "Have the card and its power cables inspected.",
}


def xid_claims(context: Context, fault: str) -> Claims:
    """The claims that the log supports for one fault id: one for each GPU and code."""
    groups: dict[tuple[str, int, Xid], list[Event]] = defaultdict(list)
    for event in context.events_of("xid"):
        xid = XIDS.get(event.code or 0, UNLISTED)
        if event.nonfatal and xid.fault == "nvlink-error":
            xid = xid._replace(weight="note")
        if event.code == _SET_ASIDE:  # its rule asks only where NVML cannot say if it still waits
            xid = Xid(xid.meaning, "wear", "row-remap-pending")
        if context.only_text and {one.code for one in context.events_of("xid")} == {_CLEANED_UP}:
            xid = Xid(xid.meaning, "note", "app-gpu-fault")
        if xid.fault == fault and xid.weight != "silent" and (event.pci or context.only_text):
            groups[event.pci or "", event.code or 0, xid].append(event)
    for (address, code, xid), events in groups.items():
        gpu = next((gpu for gpu in context.gpus if gpu.pci == address), None)
        ours = [event for event in events if _is_ours(context, gpu, event)]
        if ours and (weight := _weigh(context, gpu, xid, ours[-1])):
            yield _claim(gpu, code, xid, ours[-1], *weight)


def reload_cannot_cure(context: Context) -> bool:
    """Whether lost or damaged hardware is behind it. UVM fails then too, but only as a symptom."""
    faults = ("gpu-fell-off-bus", "ecc-uncorrectable", "gsp-timeout")
    if any(claim.severity == "error" for fault in faults for claim in xid_claims(context, fault)):
        return True
    if context.messages_of("gpu-lost", "cuda-ecc") or (
        context.only_text and context.events_of("off-bus")
    ):
        return True
    answering = {gpu.pci for gpu in context.gpus if got(gpu.answered)}
    drops = [
        e for e in context.events if (e.code == 79 or e.kind == "off-bus") and e.kind != "sxid"
    ]
    if context.events_of("uvm-fatal") and any(drop.pci not in answering for drop in drops):
        return True  # even a GPU out of our scope takes UVM down with it
    damaged = (gpu.lost or ((ecc := got(gpu.ecc)) and ecc.uncorrected) for gpu in context.gpus)
    return context.driver.lost_gpus > 0 or any(damaged)


def _is_ours(context: Context, gpu: Gpu | None, event: Event) -> bool:
    if context.only_text:
        return True
    if gpu is None:
        # NVML may have dropped a GPU for the very reason that the log gives.
        return context.evidence.whole_node and all(gpu.pci for gpu in context.gpus)
    if event.gpu_instance is None or got(gpu.mig_count) in (None, len(gpu.mig)):
        return True
    return any(instance.gpu_instance == event.gpu_instance for instance in gpu.mig)


def _weigh(
    context: Context, gpu: Gpu | None, xid: Xid, event: Event
) -> tuple[Severity, Confidence] | None:
    serious = xid.is_serious
    if context.only_text:  # it is why the log was brought here, however old it is
        fatal = serious or xid.weight == "application" or xid.fault != "xid-error"
        severity: Severity = "error" if fatal and xid.weight != "wear" else "warning"
        return ("info" if xid.weight == "note" else severity), "confirmed" if serious else "likely"
    if serious and (event.age < 0 or (gpu and _is_failing(context, gpu, event))):
        return "error", "confirmed"
    if serious and gpu is None:
        return "error", "likely"
    if event.age > (3 * DAY if serious or xid.weight == "wear" else DAY):
        return None
    if xid.weight in ("note", "application") or event.age > DAY:
        return "info", "likely"
    if not serious or gpu is None:
        return "warning", "likely"
    # The log outlives a reset, so what the GPU does now counts for more.
    recovered = (
        got(gpu.recovery_action) == 0
        or (xid.fault in ("gpu-fell-off-bus", "gpu-init-failed") and got(gpu.answered))
        or any(target.device.test.passed for target in gpu.targets)
    )
    return ("warning" if recovered or event.age > HOUR else "error"), "likely"


def _is_failing(context: Context, gpu: Gpu, event: Event) -> bool:
    """Whether the live probes bear the event out."""
    if gpu.lost or any(context.is_driver_stall(stall) for stall in context.stalls(gpu)):
        return True
    if event.code == 79:
        return False  # NVML reaches it, so it is back on the bus
    tests = [target.device.test for target in gpu.targets]
    # After a UVM fault every GPU asks for a reboot, which says nothing about this one's hardware.
    needs_reset = got(gpu.recovery_action) not in (None, 0, 2)
    return needs_reset or (event.age < HOUR and any(t.failure or t.wrong_data for t in tests))


def _claim(
    gpu: Gpu | None, code: int, xid: Xid, event: Event, severity: Severity, confidence: Confidence
) -> Claim:
    claim = Claim(
        f"Xid {code}: {xid.meaning}.",
        [ref(gpu) if gpu else unlisted(event.pci or "")],
        action="none",
        seen=[quote(event)],
        severity=severity,
        confidence=confidence,
    )
    if severity == "error" and xid.is_serious:
        claim.action = _CURES[xid.weight]
        if claim.action == "reset-gpu" and (gpu.lost if gpu else not event.quote):
            claim.action = "reboot"
        claim.advice = _ADVICE[claim.action]
        if claim.action == "reset-gpu":
            claim.commands = [reset_command(gpu) if gpu else reset_by_address(event.pci)]
    elif xid.weight == "application":
        claim.action = "fix-job"
        claim.advice = (
            "This is usually the application's bug: run it under compute-sanitizer. "
            "If it happens on this GPU alone, suspect the GPU."
        )
    elif event.quote and severity != "info":
        claim.advice = "If it returns, contact the vendor. To see whether it still holds:"
        claim.commands = ["gpudoctor check"]
    elif severity == "warning":
        claim.advice = "Nothing shows the fault now. If it returns, contact the vendor."
    return claim
