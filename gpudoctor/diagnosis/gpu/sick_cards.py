"""One GPU's pasted Xids, weighed together."""

import re
from collections import defaultdict

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim

_FEWEST_KINDS = _FEWEST_PROCESSES = 3
_MOST_QUOTED = 5


def sick_cards(context: Context) -> dict[str, list[Event]]:
    """By address, the GPUs whose Xids are too many and too varied to be the applications' bugs.

    A bug gives Xid 13, 31 or 43, on whichever GPU it runs.
    """
    by_gpu, with_bugs, explained = defaultdict(list), set(), set()
    for event in context.pasted_events("xid"):
        xid = XIDS.get(event.code or 0, UNLISTED)
        if xid.fault not in ("xid-error", "app-gpu-fault"):
            explained.add(event.pci)  # a fault with a name sets off Xids of every kind
        elif event.pci and xid.weight not in ("silent", "note"):
            by_gpu[event.pci].append(event)
            if xid.weight == "application":
                with_bugs.add(event.pci)
    return {
        address: events
        for address, events in by_gpu.items()
        if with_bugs <= {address} and address not in explained and _is_varied(events)
    }


def _processes(events: list[Event]) -> set[str]:
    return {pid for event in events for pid in re.findall(r"pid=(\d+)", event.text)[:1]}


def _is_varied(events: list[Event]) -> bool:
    codes = {event.code or 0 for event in events}
    only_bugs = all(XIDS.get(code, UNLISTED).weight == "application" for code in codes)
    is_many = len(codes) >= _FEWEST_KINDS and len(_processes(events)) >= _FEWEST_PROCESSES
    return is_many and not only_bugs


def claim_against(context: Context, address: str, events: list[Event]) -> Claim:
    latest = {event.code: event for event in events}
    return Claim(
        f"{len(latest)} kinds of Xid from several processes, all on this GPU, point to the card "
        "and not to an application.",
        [context.ref_at(address)],
        action="inspect-hardware",
        seen=[cite(event) for event in list(latest.values())[:_MOST_QUOTED]],
        advice="Take it out of service. Test it after a reboot, and have it replaced if that fails "
        "or the Xids return:",
        commands=["gpudoctor check --level stress"],
        confidence="likely",
    )
