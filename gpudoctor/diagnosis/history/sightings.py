"""The hardware faults in a report that a history should keep."""

from collections.abc import Iterator

from gpudoctor.catalog.kernel_events import Event, parse_events
from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.diagnosis.gpu.xid_claims import is_a_drop
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import RECOVERY_NONE, RECOVERY_REBOOT, Gpu
from gpudoctor.model.history import Sighting
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report

_OF_A_GPU = (
    *("gpu-fell-off-bus", "ecc-uncorrectable", "row-remap-failed"),
    *("memory-corruption", "compute-mismatch"),
)
_NOTED = (
    *("memory-wear", "row-remap-pending", "pcie-degraded"),
    *("rdma-port-down", "rdma-degraded", "rdma-error", "host-hardware-error"),
)
# They call for a reset, but a kernel that never ends and an operator's command cause them too.
_NOT_THE_HARDWARE = (109, 155)
_SPREADS_FOR = 600  # seconds around one GPU's loss, in which its peers' links and firmware fail too


def has_latched(gpu: Gpu) -> bool | None:
    """Whether it shows an error that stays until a reset. None if it could not be asked."""
    if gpu.lost or not got(gpu.answered):
        return gpu.lost or None
    ecc, action = got(gpu.ecc), got(gpu.recovery_action)
    # After a UVM fault every GPU asks for a reboot, which says nothing of this one's hardware.
    return bool(ecc and ecc.uncorrected) or action not in (None, RECOVERY_NONE, RECOVERY_REBOOT)


def sightings(report: Report) -> list[Sighting]:
    """The kernel's lines first, oldest first, and then what holds now."""
    evidence = report.evidence
    events = parse_events(got(evidence.host.kernel_log) or [])
    loads = [_moment(evidence, one) for one in events if one.kind == "loaded"]
    found = [*_logged(evidence, events), *_present(report)]
    for one in found:
        one.loaded_at = max((moment for moment in loads if moment <= one.at), default=None)
    return [one for one in found if one.fault not in evidence.request.ignore]


def _moment(evidence: Evidence, event: Event) -> float:
    age = event.age or 0
    return evidence.began + (evidence.seconds if age < 0 else -age)


def _logged(evidence: Evidence, events: list[Event]) -> Iterator[Sighting]:
    uuids = {gpu.pci: gpu.uuid for gpu in evidence.gpus}
    drops = [one for one in events if is_a_drop(one) or (one.kind == "sxid" and not one.nonfatal)]
    for event in events:
        xid = XIDS[79] if is_a_drop(event) else XIDS.get(event.code or 0, UNLISTED)
        if event.kind not in ("xid", "off-bus") or not event.pci or not xid.is_serious:
            continue
        if event.nonfatal or event.code in _NOT_THE_HARDWARE:
            continue
        at = _moment(evidence, event)
        is_a_victim = xid.fault not in _OF_A_GPU and any(
            drop.pci != event.pci and abs(_moment(evidence, drop) - at) <= _SPREADS_FOR
            for drop in drops
        )
        if not is_a_victim:
            summary = f"Xid {event.code or 79}: {xid.meaning}."
            yield Sighting(uuids.get(event.pci), event.pci, at, xid.fault, summary)


def _present(report: Report) -> Iterator[Sighting]:
    evidence = report.evidence
    now = evidence.began + evidence.seconds
    for found in report.findings:
        if found.ignored or found.severity == "info":
            continue
        if found.id in _OF_A_GPU and found.confidence == "confirmed" and not found.caused_by:
            yield from _of_its_gpus(evidence, found, now)
        elif found.id in _NOTED:
            for part in [gpu.uuid for gpu in found.gpus] or [found.subject]:
                if part:
                    yield Sighting(part, None, now, found.id, found.summary, is_error=False)


def _of_its_gpus(evidence: Evidence, found: Finding, now: float) -> Iterator[Sighting]:
    for where in found.gpus:
        gpu = next((gpu for gpu in evidence.gpus if gpu.index == where.index), None)
        latched = gpu is None or bool(has_latched(gpu))
        for_life = found.id == "row-remap-failed" or bool(gpu and got(gpu.sram_threshold_exceeded))
        # A line that the log still holds is no new error.
        if (where.uuid or where.pci) and (latched or not found.from_the_kernel):
            yield Sighting(
                where.uuid, where.pci, now, found.id, found.summary, True, latched, for_life
            )
