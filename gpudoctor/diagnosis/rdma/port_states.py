"""Ports that are down or slow, by their peers or by the site's policy."""

from collections import Counter

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rdma.ports import Port, Ports, card, usual_active
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.report import Severity
from gpudoctor.model.request import Policy
from gpudoctor.text.units import count_text, list_text

CHECK_THE_CABLE = "Reseat or replace its cable or transceiver, and look at the switch's port."
MOVE_THE_INSTANCE = "Stop and start the instance, so that it moves, and tell the provider."


def about_port(port: Port, summary: str, severity: Severity, *seen: str) -> Claim:
    quote = port.reading.quote
    return Claim(
        summary,
        action="inspect-hardware",
        seen=[*seen, cite(quote)] if quote else list(seen),
        advice=CHECK_THE_CABLE,
        severity=severity,
        confidence="confirmed" if severity == "error" else "likely",
        subject=port.name,
    )


def down_claims(context: Context, ports: Ports) -> Claims:
    policy = context.request.policy or Policy()
    claims = []
    if not ports.is_settling:
        claims = [claim for group in ports.groups() for claim in _by_peers(ports, group)]
    expected = policy.rdma_ports or 0
    pool = ports.pool(expected)
    found = sum(_is_cabled(ports, port) for port in pool)
    if not expected or (found < expected and cannot_count(context, ports)):
        yield from claims
    elif found >= expected:  # the rest are uncabled, unless they have worked
        worked = {
            port.name for port in ports.judged if ports.was_up(port) or _is_cabled(ports, port)
        }
        for claim in (claim for claim in claims if claim.subject in worked):
            claim.severity, claim.confidence = "warning", "likely"
            yield claim
    else:
        yield from _short_of_the_policy(policy, ports, pool, claims)


def _is_cabled(ports: Ports, port: Port) -> bool:
    """Whether all is well at this node's end of it."""
    return port.is_active or _lacks_any_manager(ports, port)


def _lacks_any_manager(ports: Ports, port: Port) -> bool:
    """No port of its kind has been set up, so the fault is the fabric's, and on every node."""
    peers = next((group for group in ports.groups() if port in group), [])
    is_pasted = port.reading.quote is not None
    return port.awaits_a_manager and not is_pasted and not any(one.is_active for one in peers)


def cannot_count(context: Context, ports: Ports) -> str | None:
    """Why a shortfall against the policy would prove nothing."""
    rdma = context.host.rdma
    if isinstance(rdma, Unavailable) and rdma.unavailable != "unsupported":
        return "the adapters were not read"
    if ports.hidden or (context.host.container and not ports.rdma.adapters):
        return "this container may see only part of the node"
    if ports.unread:
        return "not every adapter could be read"
    return "the node has just booted" if ports.is_settling else None


def _short_of_the_policy(
    policy: Policy, ports: Ports, pool: list[Port], claims: list[Claim]
) -> Claims:
    expected = policy.rdma_ports or 0
    down = [port.name for port in pool if not _is_cabled(ports, port)]
    found = len(pool) - len(down)
    words = f"{count_text(found, 'RDMA port')} active, but the policy expects {expected}."
    named = [claim for claim in claims if claim.subject in down]
    if len(named) < expected - found:
        claims = [claim for claim in claims if claim not in named]
        advice = CHECK_THE_CABLE if down else "An adapter is missing. The kernel may say why:"
        named = [
            Claim(
                words,
                action="inspect-hardware",
                advice=advice,
                commands=[] if down else ["sudo dmesg | grep -i -e mlx -e efa"],
                subject=list_text(down) or "the RDMA adapters",
            )
        ]
        claims += named
    else:
        for claim in named:
            claim.seen.append(words)
    for claim in named:
        claim.severity, claim.confidence = "error", "confirmed"
        claim.seen.append(f"The policy is {policy.path}.")
        claim.facts |= {"expected": expected, "found": found}
    yield from claims


def _by_peers(ports: Ports, group: list[Port]) -> Claims:
    role, (active, usual) = group[0].role, usual_active(group)
    is_whole = ports.is_a_full_set(active.total(), role)
    is_main = role != "storage" and group == ports.main_group()
    is_front_end = not is_main and group[0].reading.link_layer == "Ethernet"
    # Where its role is not known, a port is surely needed only if it would complete a set.
    would_be_whole = ports.is_a_full_set(len(active) * (usual or 0), role)
    is_needed = is_main and (role == "compute" or would_be_whole)
    peers = f"{active.total()} of the {len(group)} ports of its kind are active."
    for port in (port for port in group if not port.is_active):
        lags = not is_whole and active[card(port.adapter)] < (usual or 0)
        severity: Severity = "error" if lags and is_needed else "warning"
        if port.awaits_a_manager:
            yield _unmanaged(ports, port, is_whole)
        elif ports.was_up(port):
            yield _is_down(port, severity, "It has been up since the boot.", peers)
        elif lags and not (is_front_end or _is_a_spare(port, group)):
            yield _is_down(port, severity, peers)
        elif port.reading.quote and ports.down == ports.judged:  # someone has asked about it
            yield _is_down(port, "warning")


def _is_a_spare(port: Port, group: list[Port]) -> bool:
    """Whether no card has this port up, which means that it was never cabled."""

    def place(one: Port) -> tuple[str, int]:
        return "" if one.adapter.virtual else (one.adapter.pci or "")[-1:], one.reading.number

    return not any(one.is_active and place(one) == place(port) for one in group)


def _is_down(port: Port, severity: Severity, *seen: str) -> Claim:
    state = "no carrier" if port.is_efa else port.reading.physical or port.reading.state
    claim = about_port(port, f"The port is down ({state}).", severity, *seen)
    if port.is_efa or port.adapter.virtual:
        claim.advice = MOVE_THE_INSTANCE
    elif port.reading.physical == "Disabled" and port.reading.link_layer == "Ethernet":
        claim.advice = f"Unless its interface is switched off on purpose: {claim.advice.lower()}"
    return claim


def _unmanaged(ports: Ports, port: Port, has_a_full_set: bool) -> Claim:
    is_the_nodes = not (has_a_full_set or port.role == "storage" or _lacks_any_manager(ports, port))
    summary = f"The link is up, but the port is stuck in {port.reading.state}."
    claim = about_port(port, summary, "error" if is_the_nodes else "warning")
    claim.action = "fix-setup"
    claim.advice = "No subnet manager has set it up. See that one runs, and reaches this port:"
    if port.adapter.name.isidentifier():
        claim.commands = [f"sudo sminfo -C {port.adapter.name} -P {port.reading.number}"]
    return claim


def slow_claims(context: Context, ports: Ports) -> Claims:
    if ports.is_settling:
        return
    policy = context.request.policy or Policy()
    if policy.rdma_rate:
        yield from _under_the_policy(policy, policy.rdma_rate, ports)
        return
    for group in ports.groups():
        role, active = group[0].role, [port for port in group if port.is_active and port.rate]
        top = max((port.rate for port in active), default=0)
        slow = [port for port in active if port.rate < top]
        fast = len(active) - len(slow)
        outnumbered = len(slow) > fast and ports.is_a_full_set(len(slow), role)
        others = len(group) - len(slow) if role == "unknown" else fast  # a rail may be down too
        by_design = outnumbered or any(ports.is_a_full_set(n, role) for n in (fast, others))
        # Only among the compute ports is the fastest rate right, however few have it.
        if by_design or (role != "compute" and fast <= len(slow)):
            continue
        for port in slow:
            summary = f"The port runs at {port.rate:g} Gb/s, and its peers at {top:g}."
            claim = about_port(port, summary, "warning")
            claim.facts = {"rate": port.rate, "expected": top}
            yield claim


def _under_the_policy(policy: Policy, rate: float, ports: Ports) -> Claims:
    """One finding for the ports at each rate."""
    active = [port for port in ports.pool(policy.rdma_ports or 0) if port.is_active and port.rate]
    slow = [port for port in active if port.rate < rate]
    fast = len(active) - len(slow)
    if not slow or fast >= (policy.rdma_ports or len(active)):
        return
    if not policy.rdma_ports and ports.is_a_full_set(fast, slow[0].role):
        return
    for found in sorted({port.rate for port in slow}):
        names = [port.name for port in slow if port.rate == found]
        yield Claim(
            f"{count_text(len(names), 'port')} at {found:g} Gb/s, but the policy expects {rate:g}.",
            action="inspect-hardware",
            seen=[f"The policy is {policy.path}."],
            advice="Check the cables, and the speed that the switch's ports are set to.",
            severity="error",
            facts={"rate": found, "expected": rate},
            subject=list_text(names),
        )


def usual_ports(ports: Ports) -> tuple[int, float]:
    """For a policy to learn: how many ports share the commonest rate, and that rate."""
    pool = ports.pool()
    rates = Counter(port.rate for port in ports.for_jobs() if port in pool)
    return max(((count, rate) for rate, count in rates.items()), default=(0, 0.0))
