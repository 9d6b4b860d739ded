"""Claims from the kernel's lines about adapters and their links."""

from collections import defaultdict
from collections.abc import Iterator

from gpudoctor.catalog.kernel_events import LINK_CHANGES, Event, link_drops
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import SETTLING
from gpudoctor.diagnosis.rdma.port_states import CHECK_THE_CABLE
from gpudoctor.diagnosis.rdma.ports import Ports
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.text.units import HOUR

_FLAPS, _FLAP_WINDOW = 3, 6 * HOUR


def of_adapters(ports: Ports, events: list[Event]) -> Iterator[tuple[str, Event]]:
    """Each event with its adapter's name, except for adapters that jobs do not use."""
    known = {one.pci for one in ports.rdma.adapters}
    names = {one.pci: one.name for one in ports.adapters}
    for event in events:
        if event.part in names or (event.age is None and event.part not in known):
            yield names.get(event.part, f"adapter {event.part}"), event


def _link_changes(context: Context, ports: Ports) -> dict[str, list[Event]]:
    changes = defaultdict(list)
    for name, event in of_adapters(ports, context.node_events(*LINK_CHANGES)):
        changes[name].append(event)
    return changes


def flapping(context: Context, ports: Ports) -> Claims:
    window = min(_FLAP_WINDOW, (context.host.uptime or float("inf")) - SETTLING)
    for name, changes in _link_changes(context, ports).items():
        drops = [one for one in link_drops(changes) if one.age is None or one.age <= window]
        if len(drops) >= _FLAPS:
            yield Claim(
                f"The link is flapping: it has gone down at least {len(drops)} times.",
                action="inspect-hardware",
                seen=[cite(drops[0]), cite(drops[-1])],
                advice=CHECK_THE_CABLE,
                confidence="likely",
                subject=name,
            )


def left_down(context: Context, ports: Ports) -> Claims:
    """A link that a pasted log leaves down. On the machine, the port's state is read instead."""
    for name, changes in _link_changes(context, ports).items():
        last = changes[-1]
        if last.age is None and last in link_drops(changes) and not ports.rdma.adapters:
            yield Claim(
                "The link went down, and the log does not show it coming back.",
                action="inspect-hardware",
                seen=[cite(last)],
                advice="It may be uncabled on purpose. On that machine, this will say:",
                commands=["gpudoctor check"],
                severity="warning",
                confidence="likely",
                subject=name,
            )
