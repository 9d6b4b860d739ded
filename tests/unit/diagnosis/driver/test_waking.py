"""A wait is no hang while GPUs may still be waking."""

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.evidence import AbandonedWorker, Driver, Stall
from gpudoctor.model.host import Holder, PciGpu
from tests.support.evidence import saved_evidence


def hang_in_nvml_init(gpus, seconds, kept_awake=False, earlier=False):
    evidence = saved_evidence("healthy")
    evidence.gpus, evidence.driver = [], Driver()
    evidence.host.pci = [PciGpu(f"0000:{n:02x}:00.0", "nvidia") for n in range(gpus)]
    nodes = [f"/dev/nvidia{n}" for n in range(gpus)] if kept_awake else []
    evidence.host.holders.holders = [Holder(9, "nvidia-persiste", "root", opened=nodes)]
    if earlier:
        evidence.abandoned = [AbandonedWorker(7, "gpudoctor:nvml", seconds)]
    else:
        evidence.stalls = [Stall("nvmlInit", "timed-out", seconds, abandoned=True, in_driver=True)]
    return diagnose(evidence)


@pytest.mark.parametrize("earlier", [False, True], ids=["this check", "an earlier one"])
@pytest.mark.parametrize(
    ("gpus", "seconds", "kept_awake", "confidence"),
    [
        (8, 16, False, None),
        (8, 30, False, None),
        (8, 45, False, "likely"),
        (8, 90, False, "confirmed"),
        (1, 16, False, "likely"),
        (1, 29, False, "confirmed"),
        (8, 6, True, "likely"),
        (8, 16, True, "confirmed"),
    ],
)
def test_a_wait_is_weighed_against_the_gpus_to_wake(gpus, seconds, kept_awake, confidence, earlier):
    report = hang_in_nvml_init(gpus, seconds, kept_awake, earlier)
    found = [(finding.id, finding.confidence) for finding in report.findings]
    assert found == ([("driver-hung", confidence)] if confidence else [])
    if not confidence:
        assert report.verdict == "unknown"
        assert any("nvidia-smi -pm 1" in gap.why for gap in report.not_checked)
