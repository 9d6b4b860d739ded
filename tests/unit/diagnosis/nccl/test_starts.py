"""What a start that was given up comes to, by what the runs after it did."""

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.nccl import Attempt, Nccl, NcclRank
from tests.support.evidence import saved_evidence

NO_P2P = {"NCCL_P2P_DISABLE": "1"}


def hung(seconds):
    return Attempt([NcclRank(n, f"GPU-{n}", step="join") for n in range(2)], seconds=seconds)


def passed(**settings):
    return Attempt([NcclRank(n, f"GPU-{n}", "ready") for n in range(2)], settings, True, 6, 5)


@pytest.mark.parametrize(
    ("attempts", "verdict", "found"),
    [
        ([hung(27)], "unknown", []),
        ([hung(60), hung(20)], "unknown", []),
        ([hung(15), passed(**NO_P2P)], "unknown", []),
        ([hung(60), passed()], "healthy", [("nccl-timeout", "possible")]),
        ([hung(72), hung(86)], "unhealthy", [("nccl-timeout", "likely")]),
        ([hung(72), hung(86), passed(**NO_P2P)], "unhealthy", [("nccl-p2p-broken", "confirmed")]),
    ],
)
def test_only_what_was_reproduced_is_a_fault(attempts, verdict, found):
    evidence = saved_evidence("healthy")
    evidence.nccl = Nccl(["GPU-0", "GPU-1"], attempts=attempts)
    report = diagnose(evidence)
    assert (report.verdict, [(f.id, f.confidence) for f in report.findings]) == (verdict, found)
