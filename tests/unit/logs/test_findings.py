import pytest

import gpudoctor
from gpudoctor.report.formats import FORMATS, render
from tests.unit.logs.samples import NOBODY, SAMPLES, WATCHDOG, XID, oom, shorthand, table


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample(name):
    text, expected = SAMPLES[name]
    report = gpudoctor.explain(text)
    assert shorthand(report) == sorted(expected.split())
    is_unexplained = expected in ("job-failed~", "nccl-failed?~", "host-oom~")
    is_unexplained |= name == "no switch to manage"
    assert (report.verdict == "unknown") == is_unexplained
    for found in report.findings:
        if found.severity != "info" and not found.caused_by:
            assert found.advice or found.commands
            assert any(line.startswith("Line ") for line in found.seen), found
    assert all(render(report, form) for form in FORMATS)


def test_sixty_four_ranks_are_one_finding_with_the_first_line():
    lines = ["starting", *(f"[rank{rank}]: {WATCHDOG}" for rank in range(64))]
    (found,) = gpudoctor.explain("\n".join(lines)).findings
    assert found.seen == [f"Line 2: {WATCHDOG} [on 64 lines, from 64 ranks]"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("SeqNum=1, ", "before any"),
        ("SeqNum=812, ", "Earlier ones finished"),
        ("", "If the job hangs"),
    ],
)
def test_a_timeout_says_only_what_the_log_shows_of_earlier_collectives(step, words):
    (found,) = gpudoctor.explain(WATCHDOG.replace("SeqNum=812, ", step)).findings
    assert words in f"{found.summary} {found.advice}"


def test_unrelated_errors_come_in_the_order_of_the_text():
    lines = ["Torch not compiled with CUDA enabled", f"{XID}62, halted"]
    orders = [
        [f.id for f in gpudoctor.explain("\n".join(one)).findings] for one in (lines, lines[::-1])
    ]
    assert orders == [["torch-cpu-only", "xid-error"], ["xid-error", "torch-cpu-only"]]


def test_the_arithmetic_is_shown_with_the_setting_for_that_version():
    (found,) = gpudoctor.explain(oom(3, 24, 1, 15, 7.5, own=23)).findings
    assert "15.0 GiB the job's tensors, 7.5 GiB reserved by it but unused" in found.seen[1]
    assert found.commands == ["export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]
    (older,) = gpudoctor.explain(SAMPLES["cached is extra"][0]).findings
    assert older.commands == ["export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128"]


def test_the_install_command_fits_the_gpu_in_the_log():
    (found,) = gpudoctor.explain(SAMPLES["Blackwell"][0]).findings
    assert found.commands[0].endswith("/cu128")


def test_a_gpu_is_numbered_only_where_the_text_numbers_it():
    whole = SAMPLES["pending"][0]
    for text, index, command in (
        (whole, 0, "gpudoctor fix --reset-gpu 0"),
        (whole.replace(": 1", ": 8"), None, "sudo nvidia-smi --gpu-reset -i 0000:4b:00.0"),
    ):
        (found,) = gpudoctor.explain(text).findings
        assert (found.gpus[0].index, found.commands) == (index, [command])


def test_an_xid_is_tied_to_the_gpu_in_a_table():
    text = f"{table((0, 24576), (0, 24576))}\n{XID.replace('1a', '1b')}48, DBE"
    assert gpudoctor.explain(text).findings[0].commands == ["gpudoctor fix --reset-gpu 1"]


def test_of_several_tables_the_last_with_memory_in_use_counts():
    busy, ghost = (table((9010, 24576), processes=one) for one in ([(0, 81, 9000)], NOBODY))
    empty = table((0, 24576), processes=NOBODY)
    assert shorthand(gpudoctor.explain("\n".join([empty, busy, ghost, empty]))) == ["ghost-memory"]
    assert shorthand(gpudoctor.explain("\n".join([ghost, busy, empty]))) == ["gpu-occupied~"]


def test_fabric_manager_without_switches_is_harmless_only_on_cards():
    said = "nv-fabricmanager[7]: failed with error:WARNING Nothing to do [NV_WARN_NOTHING_TO_DO]\n"
    listing = "GPU 0: NVIDIA {} (UUID: GPU-0a1b2c3d-1111-2222-3333-444455556666)\n"
    assert gpudoctor.explain(said + listing.format("GeForce RTX 4090")).exit_code == 0
    assert gpudoctor.explain(said + listing.format("A100-SXM4-80GB")).verdict == "unknown"
    (found,) = gpudoctor.explain(f"{said}CUDA error 802: system not yet initialized\n").findings
    assert found.id == "fabric-manager-down" and "lspci" in found.commands[0]


def test_a_card_that_another_driver_has_is_only_a_suspicion():
    report = gpudoctor.explain("NVRM: The NVIDIA probe routine was not called for 1 device(s).")
    assert [(one.id, one.confidence) for one in report.findings] == [
        ("driver-not-loaded", "possible")
    ]
