"""Kernel log errors, tied to a GPU and weighed by the catalogue, by age and by the live probes."""

from collections import defaultdict

from gpudoctor.diagnosis.case import Case, quote, ref, reset_by_address, reset_command, unlisted
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Action, Confidence, Severity
from gpudoctor.model.units import DAY, HOUR
from gpudoctor.model.xid_catalogue import CATALOGUE, UNLISTED, Xid
from gpudoctor.parse.kernel_log import Event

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


def xid_claims(case: Case, fault: str) -> Claims:
    """The claims that the log supports for one fault id: one for each GPU and code."""
    groups: dict[tuple[str, int, Xid], list[Event]] = defaultdict(list)
    for event in case.logged("xid"):
        xid = CATALOGUE.get(event.code or 0, UNLISTED)
        if event.nonfatal and xid.fault == "nvlink-error":
            xid = xid._replace(weight="note")
        if event.code == _SET_ASIDE:  # its rule asks only where NVML cannot say if it still waits
            xid = Xid(xid.meaning, "wear", "row-remap-pending")
        if case.only_text and {one.code for one in case.logged("xid")} == {_CLEANED_UP}:
            xid = Xid(xid.meaning, "note", "app-gpu-fault")
        if xid.fault == fault and xid.weight != "silent" and (event.pci or case.only_text):
            groups[event.pci or "", event.code or 0, xid].append(event)
    for (address, code, xid), events in groups.items():
        gpu = next((gpu for gpu in case.gpus if gpu.pci == address), None)
        ours = [event for event in events if _is_ours(case, gpu, event)]
        if ours and (weight := _weigh(case, gpu, xid, ours[-1])):
            yield _claim(gpu, code, xid, ours[-1], *weight)


def reload_cannot_cure(case: Case) -> bool:
    """Whether lost or damaged hardware is behind it. UVM fails then too, but only as a symptom."""
    faults = ("gpu-fell-off-bus", "ecc-uncorrectable", "gsp-timeout")
    if any(claim.severity == "error" for fault in faults for claim in xid_claims(case, fault)):
        return True
    if case.told("gpu-lost", "cuda-ecc") or (case.only_text and case.logged("off-bus")):
        return True
    answering = {gpu.pci for gpu in case.gpus if got(gpu.answered)}
    drops = [e for e in case.events if (e.code == 79 or e.kind == "off-bus") and e.kind != "sxid"]
    if case.logged("uvm-fatal") and any(drop.pci not in answering for drop in drops):
        return True  # even a GPU out of our scope takes UVM down with it
    damaged = (gpu.lost or ((ecc := got(gpu.ecc)) and ecc.uncorrected) for gpu in case.gpus)
    return case.driver.lost_gpus > 0 or any(damaged)


def _is_ours(case: Case, gpu: Gpu | None, event: Event) -> bool:
    if case.only_text:
        return True
    if gpu is None:
        # NVML may have dropped a GPU for the very reason that the log gives.
        return case.evidence.whole_node and all(gpu.pci for gpu in case.gpus)
    if event.gpu_instance is None or got(gpu.mig_count) in (None, len(gpu.mig)):
        return True
    return any(instance.gpu_instance == event.gpu_instance for instance in gpu.mig)


def _weigh(
    case: Case, gpu: Gpu | None, xid: Xid, event: Event
) -> tuple[Severity, Confidence] | None:
    serious = xid.is_serious
    if case.only_text:  # it is why the log was brought here, however old it is
        fatal = serious or xid.weight == "application" or xid.fault != "xid-error"
        severity: Severity = "error" if fatal and xid.weight != "wear" else "warning"
        return ("info" if xid.weight == "note" else severity), "confirmed" if serious else "likely"
    if serious and (event.age < 0 or (gpu and _is_failing(case, gpu, event))):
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


def _is_failing(case: Case, gpu: Gpu, event: Event) -> bool:
    """Whether the live probes bear the event out."""
    if gpu.lost or any(case.is_driver_stall(stall) for stall in case.stalls(gpu)):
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


@rule("xid-error", reads="host.kernel_log", caused_by="gpu-fell-off-bus gsp-timeout")
def xid_error(case: Case) -> Claims:
    """The driver logged an Xid that has no fault id of its own.

    What was seen: An `NVRM: Xid` line with this GPU's address, since the driver was loaded.
    Why it matters: An Xid that calls for a reset or a reboot is an error if it came during the
    check, if the GPU is failing now, or if it is under an hour old and nothing shows that the GPU
    recovered. Otherwise it is a warning for a day and a note for two more. Lesser Xids are never
    errors. In a pasted log, age plays no part.
    What to do: Follow the finding's action. Xids that keep returning are for the vendor.
    When this is wrong: The log keeps Xids that a reset has cured, and ages leave out time asleep.
    Sources: NVIDIA's Xid catalogue.
    """
    yield from xid_claims(case, "xid-error")


@rule("gsp-timeout", reads="host.kernel_log", caused_by="gpu-fell-off-bus")
def gsp_timeout(case: Case) -> Claims:
    """The GPU's firmware processor stopped answering.

    What was seen: Xid 119 or 120, weighed as for `xid-error`.
    Why it matters: The driver does most of its work through that processor, so calls hang or fail.
    What to do: Reset the GPU. If that fails or the fault returns, power-cycle the machine.
    When this is wrong: It follows a GPU's falling off the bus, and is then only a symptom.
    Sources: NVIDIA's Xid catalogue.
    """
    yield from xid_claims(case, "gsp-timeout")


@rule(
    "app-gpu-fault",
    "info",
    reads="host.kernel_log",
    caused_by="uvm-bad-state",
    follows="gpu-fell-off-bus ecc-uncorrectable nvlink-error gsp-timeout",
)
def app_gpu_fault(case: Case) -> Claims:
    """An application made a GPU fault.

    What was seen: Xid 13, 31, 43 or 137 within the last day. In a log, also a device-side
    assertion or an illegal access.
    Why it matters: It explains why a job died, and so is an error in a log. The GPU is fine, so it
    never fails a check.
    What to do: Run the job under compute-sanitizer, and try it on another GPU.
    When this is wrong: The same Xids can follow a sleep, or come from a failing card.
    Sources: NVIDIA's Xid catalogue.
    """
    yield from xid_claims(case, "app-gpu-fault")
