"""How an Xid's weight falls with age and with what the live probes say."""

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.host import LogLine
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.results import ActiveTest
from tests.support.evidence import saved_evidence

HOUR, DAY = 3600, 86400


def weigh(code, age, state, detail="x"):
    evidence = saved_evidence("healthy")
    (gpu,) = evidence.gpus
    evidence.host.kernel_log = [LogLine(age, f"NVRM: Xid (PCI:{gpu.pci[:-2]}): {code}, {detail}")]
    if state != "passed":
        evidence.request.level, gpu.test = "passive", ActiveTest()
        gpu.recovery_action = {"untested": Unavailable("unsupported"), "cleared": 0, "failing": 1}[
            state
        ]
    found = [f for f in diagnose(evidence).findings if f.id != "reset-required"]
    return [(f.id, f.severity, f.confidence) for f in found]


@pytest.mark.parametrize(
    ("code", "age", "state", "expected"),
    [
        (95, -1, "passed", ("ecc-uncorrectable", "error", "confirmed")),
        (95, 9 * DAY, "failing", ("ecc-uncorrectable", "error", "confirmed")),
        (95, 60, "untested", ("ecc-uncorrectable", "error", "likely")),
        (95, 60, "cleared", ("ecc-uncorrectable", "warning", "likely")),
        (95, 60, "passed", ("ecc-uncorrectable", "warning", "likely")),
        (95, 2 * HOUR, "untested", ("ecc-uncorrectable", "warning", "likely")),
        (95, 2 * DAY, "untested", ("ecc-uncorrectable", "info", "likely")),
        (95, 4 * DAY, "untested", None),
        (94, 60, "untested", ("ecc-uncorrectable", "warning", "likely")),
        (79, 60, "untested", ("gpu-fell-off-bus", "warning", "likely")),
        (64, 60, "untested", ("row-remap-failed", "error", "likely")),
        (74, 60, "untested", ("nvlink-error", "error", "likely")),
        (13, -1, "failing", ("app-gpu-fault", "info", "likely")),
        (61, 60, "untested", ("xid-error", "warning", "likely")),
        (45, 60, "untested", None),
    ],
)
def test_weights(code, age, state, expected):
    assert weigh(code, age, state) == ([expected] if expected else [])


def test_a_nonfatal_link_event_is_a_note():
    assert weigh(149, 60, "untested", "NETIR_LINK_EVT Nonfatal XC0")[0][1] == "info"
    assert weigh(149, 60, "untested", "NETIR_LINK_EVT Fatal XC0")[0][1] == "error"
