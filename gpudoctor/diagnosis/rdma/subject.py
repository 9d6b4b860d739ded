"""RDMA's rules and its check, and the ports that could not be judged."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import LIMITS
from gpudoctor.diagnosis.node.parts import outcome_of, unread_part
from gpudoctor.diagnosis.rdma import adapters
from gpudoctor.diagnosis.rdma.port_states import cannot_count
from gpudoctor.diagnosis.rdma.ports import Ports, usual_active
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.readings import NOT_COLLECTED
from gpudoctor.model.report import Outcome
from gpudoctor.text.units import list_text

_ASK_A_POLICY = "only a policy's rdma_ports can say how many should be up"


def _checks(context: Context) -> dict[str, Outcome]:
    ports, outcome = Ports(context), outcome_of(context.host, "rdma")
    if any(_doubts(context, ports)) or any(gap.essential for gap in _uncounted(context, ports)):
        outcome = "unknown"
    elif outcome == "passed" and not any(port.is_active for port in ports.judged):
        outcome = "skipped"
    return {"rdma": outcome}


def _gaps(context: Context) -> Gaps:
    ports, policy = Ports(context), context.request.policy
    yield from unread_part(context.host, "rdma")
    if ports.hidden:
        names = "RDMA" if len(ports.hidden) == len(ports.rdma.adapters) else "the other adapters"
        yield Gap(names, "this container was not given the devices")
    yield from _doubts(context, ports)
    if ports.down and not ports.is_settling and not (policy and policy.rdma_ports):
        yield from _perhaps_uncabled(ports)
    if full := [port.name for port in ports.judged if _has_a_full_counter(context, port.name)]:
        why = "a counter is at its ceiling; perfquery -R resets it"
        yield Gap(f"new errors on {list_text(full)}", why)
    yield from _uncounted(context, ports)


def _doubts(context: Context, ports: Ports) -> Gaps:
    """The gaps that keep the check from passing."""
    hung = context.host.unanswered.get("rdma", [])
    if unread := [one.name for one in ports.unread if one.name not in hung]:
        yield Gap(list_text(unread), "the port's state could not be read")
    if ports.down and ports.is_settling:
        yield Gap("the RDMA ports that are down", "the node has just booted")


def _perhaps_uncabled(ports: Ports) -> Gaps:
    rails = ports.main_group()
    active, usual = usual_active(rails)
    every_card_is_up = all(active.values())
    looks_complete = every_card_is_up or ports.is_a_full_set(active.total(), rails[0].role)
    if ports.down == ports.judged:
        yield Gap("RDMA", f"no port is up; {_ASK_A_POLICY}")
    elif not (usual or looks_complete):  # where most cards agree, the rule compares them
        yield Gap("the RDMA ports that are down", _ASK_A_POLICY)


def _has_a_full_counter(context: Context, port: str) -> bool:
    counts = context.host.counts.get(port)
    totals = counts.totals if counts else {}
    return any(name in LIMITS and total == LIMITS[name].ceiling for name, total in totals.items())


def _uncounted(context: Context, ports: Ports) -> Gaps:
    """Fewer ports than the policy expects were seen, but not all could be."""
    policy, host = context.request.policy, context.host
    if not (policy and (policy.rdma_ports or policy.rdma_rate)):
        return
    pool = ports.pool(policy.rdma_ports or 0)
    good = sum(port.is_active and port.rate >= (policy.rdma_rate or 0) for port in pool)
    if good < (policy.rdma_ports or len(pool) or 1) and (doubt := cannot_count(context, ports)):
        # What a container was not given is no fault of the node's.
        was_due = not host.container and host.rdma != NOT_COLLECTED
        yield Gap("the policy's RDMA ports", doubt, was_due)


RDMA = Subject("RDMA", [adapters], gaps=_gaps, node_checks=_checks)
