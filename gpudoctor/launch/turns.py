"""First come, first served: the devices that a request must leave to earlier ones."""

from collections.abc import Collection, Sequence

from gpudoctor.system.waiters import Waiter
from gpudoctor.text.units import count_text, ordinal_text, size_text


def kept_for_others(
    ahead: Sequence[Waiter], idle: Sequence[str], own: Collection[str]
) -> dict[str, Waiter]:
    """By UUID, for whom each device is kept. `own` are leased to the job that asks.

    A waiter keeps every device that could serve it until enough are idle. Otherwise small
    requests would take them one by one, and a large one would never start.
    """
    kept: dict[str, Waiter] = {}
    for waiter in ahead:
        devices = waiter.uuids.difference(own)
        if len(devices) < waiter.wanted:  # it cannot start before this job has ended
            continue
        ready = [uuid for uuid in idle if uuid in devices and uuid not in kept]
        for uuid in ready[: waiter.wanted] if len(ready) >= waiter.wanted else devices:
            kept.setdefault(uuid, waiter)
    return kept


def waiting_text(place: int | None, wanted: int, size: int | None, obstacle: str) -> str:
    """It has no figure that changes from look to look, since a log gets a line for each change."""
    what = count_text(wanted, "GPU") + (f" with {size_text(size)} free" if size else "")
    text = f"{ordinal_text(place)} in the queue for {what}" if place else f"it needs {what}"
    return f"{text} ({obstacle})" if obstacle else text
