"""Error counters, judged by their growth: since the last check, or else during this one."""

from typing import NamedTuple

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.node import Counts
from gpudoctor.model.readings import got
from gpudoctor.text.units import DAY, HOUR, count_text, duration_text

SETTLING = 300  # seconds after a boot in which links still train


class Limit(NamedTuple):
    noun: str
    least: int  # however short the time
    per_second: float
    ceiling: int | None = None  # where the counter sticks


# After NVSentinel's for the ports, and DCGM's for PCIe.
LIMITS = {
    "link_downed": Limit("link drop", 1, 1 / DAY, 255),
    "carrier_down_count": Limit("carrier loss", 2, 2 / DAY),
    "link_error_recovery": Limit("link recovery attempt", 5, 5 / 60),
    "symbol_error": Limit("symbol error", 10, 120 / HOUR, 65535),
    "port_rcv_errors": Limit("receive error", 10, 120 / HOUR, 65535),
    "local_link_integrity_errors": Limit("link integrity error", 1, 1 / DAY),
    "excessive_buffer_overrun_errors": Limit("buffer overrun", 1, 1 / DAY),
    "port_xmit_discards": Limit("discarded packet", 1000, 100),
    "local_ack_timeout_err": Limit("acknowledgement timeout", 100, 1),
    "rx_drops": Limit("dropped packet", 1000, 100),
    "aer_dev_correctable": Limit("corrected PCIe error", 80, 80 / 60),
    "aer_dev_nonfatal": Limit("uncorrected PCIe error", 1, 1 / DAY),
    "ue_count": Limit("uncorrected memory error", 1, 0),
    "corrected_errors": Limit("corrected error", 100, 1000 / HOUR),
}


class Rise(NamedTuple):
    counter: str
    grown: int
    seconds: float

    @property
    def is_over_its_limit(self) -> bool:
        limit = LIMITS[self.counter]
        return self.grown >= max(limit.least, limit.per_second * self.seconds)

    def __str__(self) -> str:
        errors = count_text(self.grown, LIMITS[self.counter].noun)
        return f"{errors} in {duration_text(self.seconds)}"


def latest_counts(evidence: Evidence) -> dict[str, Counts]:
    """Each part's counters, by its port, PCI address or GPU UUID."""
    host = evidence.host
    of_gpus = {
        gpu.uuid: Counts(host.uptime, {"corrected_errors": ecc.corrected})
        for gpu in evidence.gpus
        if gpu.uuid and host.uptime is not None and (ecc := got(gpu.ecc))
    }
    return host.counts | host.later_counts | of_gpus


def rises(evidence: Evidence) -> dict[str, list[Rise]]:
    """By part, the counters that grew faster than their limit."""
    history, found = got(evidence.history), {}
    for part, now in latest_counts(evidence).items():
        looks = (evidence.host.counts.get(part), history.counts.get(part) if history else None)
        over = {
            rise.counter: rise
            for before in looks
            if before and SETTLING <= before.at <= now.at
            for rise in _between(before, now)
        }
        if over:
            found[part] = list(over.values())
    return found


def _between(before: Counts, now: Counts) -> list[Rise]:
    seconds = now.at - before.at
    counted = (name for name in LIMITS if name in now.totals and name in before.totals)
    found = (Rise(name, now.totals[name] - before.totals[name], seconds) for name in counted)
    return [rise for rise in found if rise.is_over_its_limit]
