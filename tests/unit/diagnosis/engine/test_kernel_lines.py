"""The catalogue meets the kernel's lines that a check has read, as it does a paste."""

import pytest

import gpudoctor
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.host import PciGpu
from gpudoctor.model.readings import Unavailable
from gpudoctor.text.units import DAY, HOUR
from tests.support.evidence import fail_cuda, healthy, log, untested, weights
from tests.support.rules import diagnose_strictly

CARD = "nvidia 0000:1a:00.0:"
FATAL = f"{CARD} PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer"
CORRECTED = f"{CARD} PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)"
IOMMU = f"{CARD} AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f address=0xb0139068]"
POWER = "NVRM: GPU 0000:1a:00.0: GPU does not have the necessary power cables connected."
NAMED = [(FATAL, "pcie-degraded"), (IOMMU, "nccl-p2p-broken"), (POWER, "gpu-init-failed")]


def checked(line, age=60, change=lambda evidence: None):
    evidence = healthy(2)
    log(evidence, line, age)
    change(evidence)
    return diagnose_strictly(evidence)


@pytest.mark.parametrize(("line", "fault"), NAMED)
def test_a_check_names_what_explain_names_on_that_gpu_alone(line, fault):
    report = checked(line)
    assert [found.key for found in gpudoctor.explain(line).findings] == [f"{fault}/0000:1a:00.0"]
    assert [(found.key, found.severity) for found in report.findings] == [(f"{fault}/0", "warning")]
    assert [gpu.verdict for gpu in report.gpus] == ["degraded", "healthy"]
    assert report.checks["kernel-log"] == "failed"


@pytest.mark.parametrize(
    ("age", "change", "expected"),
    [
        (-1, lambda _: None, ("error", "confirmed")),
        (60, lambda evidence: fail_cuda(evidence.gpus[0], 700), ("error", "confirmed")),
        (60, untested, ("error", "likely")),
        (2 * HOUR, untested, ("warning", "likely")),
        (2 * DAY, untested, ("info", "likely")),
    ],
)
def test_a_message_is_weighed_as_an_xid_is(age, change, expected):
    for line in (FATAL, "NVRM: Xid (PCI:0000:1a:00): 62, halted"):
        assert weights(checked(line, age, change))[0][1:] == expected


def in_a_job(evidence):
    evidence.host.slurm_job = True


def with_a_card_for_a_guest(evidence):
    evidence.host.pci.append(PciGpu("0000:3b:00.0", "vfio-pci"))


@pytest.mark.parametrize(
    ("line", "age", "change"),
    [
        (FATAL, 4 * DAY, untested),
        (IOMMU, 2 * DAY, untested),
        (CORRECTED, 60, untested),
        (FATAL.replace("1a", "3b"), 60, in_a_job),
        (FATAL.replace("1a", "3b"), 60, with_a_card_for_a_guest),
        ("NVRM: _issueRpcAndWait: rpcRecvPoll timedout for fn 76!", 60, in_a_job),
        ("NVRM: The NVIDIA probe routine was not called for 1 device(s).", 60, untested),
        ("NVRM: The NVIDIA probe routine failed for 1 device(s).", 60, untested),
        (f"{CARD} Direct firmware load for nvidia/535.54/gsp_ga10x.bin failed", 60, untested),
        ("NVRM: Xid (PCI:0000:1a:00): 13, pid=9, name=rpcRecvPoll timedout, x", 60, untested),
        ("nvidia[81]: segfault at 0 ip 1 sp 2 error 4 in GPU requires reset[4+1]", 60, untested),
    ],
)
def test_what_is_old_routine_overcome_not_ours_or_forged_drains_nothing(line, age, change):
    report = checked(line, age, change)
    assert (report.verdict, report.checks["kernel-log"]) == ("healthy", "passed")


def test_a_line_with_several_meanings_never_fails_a_check():
    report = checked("nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress", -1)
    assert {weight[1:] for weight in weights(report)} == {("warning", "possible")}


def test_it_says_why_a_gpu_is_missing():
    def lose_the_first(evidence):
        del evidence.gpus[0]

    cause, symptom = checked(POWER, 9 * DAY, lose_the_first).findings
    assert (cause.action, symptom.id, symptom.caused_by) == (
        "inspect-hardware",
        "gpu-missing",
        cause.key,
    )


def test_only_a_log_that_was_read_passes():
    evidence = healthy()
    evidence.host.kernel_log = Unavailable("denied")
    assert diagnose(evidence).checks["kernel-log"] == "unknown"
    assert gpudoctor.explain("NVRM: loading NVIDIA").checks["kernel-log"] == "skipped"
