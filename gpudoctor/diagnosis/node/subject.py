"""The node's rule, and its checks of the kernel log, the PCIe path and the host."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node import host_hardware
from gpudoctor.diagnosis.node.parts import outcome_of, unread_part
from gpudoctor.diagnosis.rdma.ports import Ports
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.readings import NOT_COLLECTED, got
from gpudoctor.model.report import Outcome

_VIRTUAL = "a virtual machine does not show it"


def _checks(context: Context) -> dict[str, Outcome]:
    host, lines = context.host, got(context.host.kernel_log)
    of_the_log = outcome_of(host, "kernel_log")
    if any(found.from_the_kernel and found.severity != "info" for found in context.findings):
        of_the_log = "failed"
    elif lines and all(line.quote for line in lines):  # they were pasted, not read
        of_the_log = "skipped"
    return {
        "kernel-log": of_the_log,
        "pcie-path": outcome_of(host, "pcie_paths"),
        "host": outcome_of(host, "hardware"),
    }


def _gaps(context: Context) -> Gaps:
    host, hardware = context.host, got(context.host.hardware)
    yield from unread_part(host, "pcie_paths", "the PCIe path of ")
    yield from unread_part(host, "hardware")
    # A workstation is not told of parts that it would not have.
    if host.hardware == NOT_COLLECTED or not (Ports(context).adapters or host.nvswitch):
        return
    if host.virtual:
        yield Gap("the PCIe path", _VIRTUAL)
    if not (hardware and hardware.memory is not None) and "host" not in host.unanswered:
        yield Gap("the host's memory", _VIRTUAL if host.virtual else "no EDAC driver")


NODE = Subject("The host", [host_hardware], gaps=_gaps, node_checks=_checks)
