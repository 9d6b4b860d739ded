"""The node's own checks. Each rests on the host's readings that name it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.diagnosis.citation import citations
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import LIMITS
from gpudoctor.diagnosis.rdma.port_states import cannot_count
from gpudoctor.diagnosis.rdma.ports import Ports, usual_active
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.codec import fields_of
from gpudoctor.model.host import Host
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable, got
from gpudoctor.model.report import OUTCOMES_WORST_FIRST, Finding, Outcome
from gpudoctor.text.units import list_text

_PARTS = {"rdma": "rdma", "pcie-path": "pcie_paths", "host": "hardware"}  # check, and its reading
_ASK_A_POLICY = "only a policy's rdma_ports can say how many should be up"


class NodeGap(NamedTuple):
    check: str
    what: str
    why: str
    in_doubt: bool = False  # its check cannot pass
    essential: bool = False


def node_checks(context: Context, findings: list[Finding]) -> dict[str, Outcome]:
    failed = {name for one in findings if one.severity != "info" for name in _checks_failed_by(one)}
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    for name, item in fields_of(Host).items():
        if check := item.metadata.get("check"):
            outcomes[check].append("failed" if check in failed else _outcome(context.host, name))
    if not any(port.is_active for port in Ports(context).judged) and outcomes["rdma"] == ["passed"]:
        outcomes["rdma"] = ["skipped"]
    for gap in node_gaps(context):
        outcomes[gap.check] += ["unknown"] if gap.in_doubt else []
    return {
        check: min(several, key=OUTCOMES_WORST_FIRST.index) for check, several in outcomes.items()
    }


def _checks_failed_by(finding: Finding) -> set[str | None]:
    from_the_kernel = any(
        isinstance(line.source, Event) or line.quote is None for line in citations(finding.seen)
    )
    return {RULES[finding.id].check, "kernel-log" if from_the_kernel else None}


def _outcome(host: Host, name: str) -> Outcome:
    value = getattr(host, name)
    if isinstance(value, Unavailable):
        return "skipped" if value.unavailable in ("unsupported", "not-collected") else "unknown"
    only_pasted = name == "kernel_log" and value and all(line.quote for line in value)
    return "skipped" if only_pasted else "passed"


def node_gaps(context: Context) -> Iterator[NodeGap]:
    host, ports = context.host, Ports(context)
    for check, name in _PARTS.items():
        value, label = getattr(host, name), fields_of(Host)[name].metadata["label"]
        if _outcome(host, name) == "unknown":
            yield NodeGap(check, label, value.why, in_doubt=True)
        elif parts := host.unanswered.get(check):
            what = f"{label} of {list_text(parts)}" if check == "pcie-path" else list_text(parts)
            yield NodeGap(check, what, "sysfs did not answer", in_doubt=True)
    yield from _of_the_ports(context, ports)
    # A workstation is not told of parts that it would not have.
    if host.hardware != NOT_COLLECTED and (ports.adapters or host.nvswitch):
        if host.virtual:
            yield NodeGap("pcie-path", "the PCIe path", "a virtual machine does not show it")
        hardware = got(host.hardware)
        if not (hardware and hardware.memory is not None) and "host" not in host.unanswered:
            why = "a virtual machine does not show it" if host.virtual else "no EDAC driver"
            yield NodeGap("host", "the host's memory", why)


def _of_the_ports(context: Context, ports: Ports) -> Iterator[NodeGap]:
    policy, host = context.request.policy, context.host
    if ports.hidden:
        names = "RDMA" if len(ports.hidden) == len(ports.rdma.adapters) else "the other adapters"
        yield NodeGap("rdma", names, "this container was not given the devices")
    hung = host.unanswered.get("rdma", [])
    if unread := [one.name for one in ports.unread if one.name not in hung]:
        yield NodeGap("rdma", list_text(unread), "the port's state could not be read", True)
    down, rails = [port for port in ports.judged if not port.is_active], ports.main_group()
    if down and ports.is_settling:
        yield NodeGap("rdma", "the RDMA ports that are down", "the node has just booted", True)
    elif down and not (policy and policy.rdma_ports):
        active, usual = usual_active(rails)
        if down == ports.judged:
            yield NodeGap("rdma", "RDMA", f"no port is up; {_ASK_A_POLICY}")
        elif not (
            usual or all(active.values()) or ports.is_a_full_set(active.total(), rails[0].role)
        ):
            yield NodeGap("rdma", "the RDMA ports that are down", _ASK_A_POLICY)
    full = [
        port.name
        for port in ports.judged
        if port.name in host.counts
        for name, total in host.counts[port.name].totals.items()
        if name in LIMITS and total == LIMITS[name].ceiling
    ]
    if full:
        why = "a counter is at its ceiling; perfquery -R resets it"
        yield NodeGap("rdma", f"new errors on {list_text(dict.fromkeys(full))}", why)
    if policy and (policy.rdma_ports or policy.rdma_rate):
        pool = ports.pool(policy.rdma_ports or 0)
        good = sum(port.is_active and port.rate >= (policy.rdma_rate or 0) for port in pool)
        if good < (policy.rdma_ports or len(pool) or 1) and (doubt := cannot_count(context, ports)):
            # What a container was not given is no fault of the node's.
            is_due = not host.container and host.rdma != NOT_COLLECTED
            yield NodeGap("rdma", "the policy's RDMA ports", doubt, is_due, is_due)
