"""A policy that describes one good node."""

from gpudoctor.catalog.figures import FIGURES
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.policy.expectations import comparable, gpus_on_the_node, links_up
from gpudoctor.diagnosis.rdma.port_states import cannot_count, slow_claims, usual_ports
from gpudoctor.diagnosis.rdma.ports import Ports
from gpudoctor.model.report import NO_ERROR, Report
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import list_text

# A node with one of these, even as a warning, would set the expectations too low.
_SHORTFALLS = (
    *("gpu-missing", "nvlink-error", "underperforming"),
    *("pcie-degraded", "thermal-throttle", "power-brake", "rdma-port-down"),
)


def is_a_model(report: Report) -> bool:
    context, faults = Context(report.evidence), {found.id for found in report.causes}
    has_a_slow_port = "rdma-degraded" in faults and any(slow_claims(context, Ports(context)))
    falls_short = has_a_slow_port or not faults.isdisjoint(_SHORTFALLS)
    return report.verdict in NO_ERROR and not (falls_short or report.exit_code)


def as_policy(report: Report) -> str:
    context = Context(report.evidence)
    names = list_text(dict.fromkeys(gpu.name or "?" for gpu in report.gpus))
    lines = [
        escape_control(f"# Learned on {report.host} ({names}) at {report.time}."),
        "# Put it in /etc/gpudoctor/policy.toml on each node of this kind.",
        *("", "[expect]  # fewer is a confirmed error", *_expect(context)),
        *("", "[floors]  # held against --level full and stress", *_floors(context)),
        *("", '[severity]  # "error", "warning" or "ignore", by fault id'),
        '# pcie-degraded = "error"',
    ]
    return "\n".join(lines) + "\n"


def _expect(context: Context) -> list[str]:
    """The driver is left out, or an upgrade would drain each node that it reaches."""
    count = gpus_on_the_node(context)
    links = [up for gpu in context.gpus if (up := links_up(gpu)) is not None]
    unsure = f"# gpus = {len(context.driver.uuids)}  # a job or a container may not see them all"
    lines = [unsure if count is None else f"gpus = {count}"]
    if min(links, default=0):
        lines.append(f"nvlinks = {min(links)}  # up, on each GPU")
    return [*lines, *_rdma(context)]


def _rdma(context: Context) -> list[str]:
    ports = Ports(context)
    count, rate = usual_ports(ports)
    doubt = cannot_count(context, ports)
    if not count:
        return []
    lines = [f"rdma_ports = {count}  # {doubt or 'active'}"]
    if rate:
        lines.append(f"rdma_rate = {rate:g}  # Gb/s")
    return [f"# {line}" if doubt else line for line in lines]


def _floors(context: Context) -> list[str]:
    each, lines = [comparable(context, target) for target in context.targets], []
    for name, figure in FIGURES.items():
        measured = min((found[name] for found in each if name in found), default=0)
        if figure.margin and measured:
            scale = {"B/s": 9, "op/s": 12}.get(figure.unit, 0)
            floor = f"{figure.margin * measured / 10**scale:.2f}" + (f"e{scale}" if scale else "")
            lines.append(f"{name} = {floor}  # {figure.margin:.0%} of {figure.text(measured)}")
    if any(line.startswith("nccl_bus_rate") for line in lines):
        lines.append("network_bus_rate = 0  # between hosts; `check --distributed` measures it")
    return lines or ["# `gpudoctor policy --level full` measures them, on idle GPUs."]
