"""Which PCIe links and which of the kernel's lines are the node's faults."""

import pytest

from gpudoctor.model.node import PcieDevice, PciePath
from tests.support.evidence import healthy, log
from tests.support.rules import faults_in

ROOT_PORT, SWITCH, GPU_PORT, GPU = "0000:00:02.0", "0000:21:00.0", "0000:31:00.0", "0000:1a:00.0"
AER = "pcieport {}: PCIe Bus Error: severity={}, type=Transaction Layer"


def server(widths=()):
    """`widths` gives a device's lanes and the most that it allows."""
    evidence, widths = healthy(), dict(widths)
    path = (ROOT_PORT, SWITCH, GPU_PORT, GPU)
    devices = [PcieDevice(one, *widths.get(one, (16, 16))) for one in path]
    evidence.host.pcie_paths, evidence.host.uptime = [PciePath(devices)], 1e6
    return evidence


@pytest.mark.parametrize(
    ("widths", "subjects"),
    [
        ({ROOT_PORT: (8, 16), SWITCH: (8, 16)}, [SWITCH]),
        ({GPU_PORT: (8, 16), GPU: (8, 16)}, [GPU_PORT]),
        ({ROOT_PORT: (8, 8), SWITCH: (8, 16)}, []),
        ({SWITCH: (0, 255)}, []),
    ],
    ids=["above the switch", "below it", "built narrow", "unreadable"],
)
def test_a_narrow_link_anywhere_on_the_path(widths, subjects):
    assert faults_in(server(widths)) == [("pcie-degraded", "warning", one) for one in subjects]


@pytest.mark.parametrize(
    ("line", "faults"),
    [
        (AER.format(ROOT_PORT, "Uncorrected (Non-Fatal)"), [("pcie-degraded", "warning")]),
        (AER.format("0000:00:1c.0", "Uncorrected (Non-Fatal)"), []),
        (AER.format(ROOT_PORT, "Corrected"), []),
        ("mce: [Hardware Error]: Machine check events logged", []),
        ("mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 6: ee0000000040110a", []),
        ("EDAC MC0: 1 CE memory read error on CPU0_A1 (channel:0 slot:0)", []),
        ("{1}[Hardware Error]: event severity: corrected", []),
        (
            "mce: [Hardware Error]: CPU 9: Machine Check Exception: 7 Bank 1: bd80000000100134",
            [("host-hardware-error", "error")],
        ),
    ],
)
def test_only_uncorrected_errors_on_our_paths_count(line, faults):
    log(evidence := server(), line)
    assert [fault[:2] for fault in faults_in(evidence)] == faults
