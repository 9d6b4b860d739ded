"""Xids, each tied to its GPU and weighed."""

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS, Xid
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref, unlisted
from gpudoctor.diagnosis.gpu.commands import reset_by_address, reset_command
from gpudoctor.diagnosis.gpu.sick_cards import sick_cards
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.diagnosis.weight import Gravity, weigh
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Action

_STALLED, _CLEANED_UP, _OFF_THE_BUS = 8, 45, 79
_LOCKED_UP = Xid("the GPU locked up, and the driver's watchdog stopped the work on it", "job")
AFTER_A_LOCK_UP = (
    "Reboot if the GPU no longer works. If it returns, try another driver release, and check the "
    "card's power and cooling. To see whether it works:"
)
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
    together = {event for events in sick_cards(context).values() for event in events}
    events = [event for event in context.events_of("xid") if event not in together]
    only_a_clean_up = {event.code for event in events} == {_CLEANED_UP}
    latest: dict[tuple[object, ...], tuple[Event, Xid]] = {}
    for event in events:
        xid = _meaning(event, only_a_clean_up)
        if event.code == _STALLED and event.age is None and context.shows("gpu-locked"):
            xid = _LOCKED_UP  # the watchdog's line and this one tell of one event
        if xid.fault == fault and _is_ours(context, event):
            latest[event.pci, event.code, xid, event.age is None] = event, xid
    for event, xid in latest.values():
        state = context.state_at(event.pci, event.age, fault)
        if state and (gravity := weigh(xid.weight, event.age, state)):
            yield _claim(_gpu_of(context, event), xid, event, gravity)


def _meaning(event: Event, only_a_clean_up: bool) -> Xid:
    xid = XIDS.get(event.code or 0, UNLISTED)
    if event.nonfatal and xid.fault == "nvlink-error":
        return xid._replace(weight="note")
    if only_a_clean_up and event.age is None:  # someone has asked about it
        return Xid(xid.meaning, "note", "app-gpu-fault")
    return xid


def _gpu_of(context: Context, event: Event) -> Gpu | None:
    return next((gpu for gpu in context.gpus if event.pci and gpu.pci == event.pci), None)


def _is_ours(context: Context, event: Event) -> bool:
    """Whether an Xid is about a device in scope. A pasted one is, even with no address."""
    if event.age is None:
        return True
    gpu = _gpu_of(context, event)
    if gpu is None or event.gpu_instance is None or got(gpu.mig_count) in (None, len(gpu.mig)):
        return event.pci is not None
    return any(instance.gpu_instance == event.gpu_instance for instance in gpu.mig)


def is_a_drop(event: Event) -> bool:
    return event.kind == "off-bus" or (event.kind, event.code) == ("xid", _OFF_THE_BUS)


def reload_cannot_cure(context: Context) -> bool:
    """Whether lost or damaged hardware is behind it. UVM fails then too, but only as a symptom."""
    for fault in ("gpu-fell-off-bus", "ecc-uncorrectable", "gsp-timeout"):
        if any(claim.severity == "error" for claim in xid_claims(context, fault)):
            return True
    if context.messages_of("gpu-lost", "cuda-ecc") or context.pasted_events("off-bus"):
        return True
    answering = {gpu.pci for gpu in context.answering}
    dropped = {event.pci for event in context.events if is_a_drop(event)}
    if context.events_of("uvm-fatal") and dropped - answering:
        return True  # even a GPU out of our scope takes UVM down with it
    counts = (got(gpu.ecc) for gpu in context.gpus)
    lost = context.driver.lost_gpus > 0 or any(gpu.lost for gpu in context.gpus)
    return lost or any(ecc and ecc.uncorrected for ecc in counts)


def _claim(gpu: Gpu | None, xid: Xid, event: Event, gravity: Gravity) -> Claim:
    claim = Claim(
        f"Xid {event.code}: {xid.meaning}.",
        [ref(gpu) if gpu else unlisted(event.pci or "")],
        action="none",
        seen=[cite(event)],
        severity=gravity.severity,
        confidence=gravity.confidence,
    )
    if gravity.severity == "error" and xid.is_serious:
        claim.action = _CURES[xid.weight]
        out_of_reach = gpu.lost if gpu else event.age is not None
        if claim.action == "reset-gpu" and out_of_reach:
            claim.action = "reboot"
        claim.advice = _ADVICE[claim.action]
        if claim.action == "reset-gpu":
            claim.commands = [reset_command(gpu) if gpu else reset_by_address(event.pci)]
    elif xid == _LOCKED_UP:
        claim.action, claim.advice, claim.commands = "reboot", AFTER_A_LOCK_UP, ["gpudoctor check"]
    elif xid.weight == "application":
        claim.action = "fix-job"
        claim.advice = (
            "This is usually the application's bug: run it under compute-sanitizer. "
            "If it happens on this GPU alone, suspect the GPU."
        )
    elif gravity.severity != "info" and event.age is None:
        claim.advice = "If it returns, contact the vendor. To see whether it still holds:"
        claim.commands = ["gpudoctor check"]
    elif gravity.severity == "warning":
        claim.advice = "Nothing shows the fault now. If it returns, contact the vendor."
    return claim
