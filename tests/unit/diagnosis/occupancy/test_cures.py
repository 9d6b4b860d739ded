"""Judging what `watch --trace` recorded of GPT-2 on a real H200."""

from dataclasses import replace

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.gpu import Client
from gpudoctor.model.trace import HeldLine, MemorySplit
from gpudoctor.model.watch import ProcessUse, Watched, WatchEvidence
from gpudoctor.report.formats.table import render_table
from gpudoctor.report.load import parse_report
from tests.support.driving import GIB, MIB, ROOT
from tests.support.evidence import healthy


def recorded(name):
    evidence = parse_report((ROOT / f"tests/fixtures/report-v1-{name}.json").read_text())
    return evidence, evidence.watch.shortage


def answer(evidence):
    first = diagnose(evidence).findings[0]
    assert first.id == "out-of-memory"
    return first


@pytest.mark.parametrize(
    ("cause", "cure", "gained_mib", "words"),
    [
        ("batch", "smaller-batch", 4370, "Checkpointing the layers frees up to 8.1 GiB"),
        ("kept-graphs", "no-grad", 140_000, "train.py:14 under torch.no_grad()"),
        ("leak", "detach", 4736, "memory_job.py:41"),
        ("fixed-costs", "bucket-view", 350, "ZeroRedundancyOptimizer frees about 527 MiB"),
    ],
)
def test_each_cause_has_its_cure_on_one_screen(cause, cure, gained_mib, words):
    found = answer(evidence := recorded(cause)[0])
    assert (found.facts["cause"], found.facts["cure"]) == (cause, cure) and words in found.advice
    assert found.facts["gain_bytes"] == pytest.approx(gained_mib * MIB, rel=0.15)
    assert ("A batch of" in found.advice) == (cause == "batch")
    lines = render_table(report := diagnose(evidence)).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and report.watch.blame == "job"


def test_state_that_is_not_yet_allocated_can_rule_out_any_batch():
    evidence, census = recorded("batch")
    census.needs.unallocated, census.needs.unknown_optimizers = 9 * GIB, 1
    found = answer(evidence)
    assert found.facts["cause"] == "fixed-costs" and "needs at least 10.0 GiB" in found.summary
    assert "FSDP" in found.advice and "bucket" not in found.advice


def test_a_pass_that_failed_early_gets_a_far_smaller_batch():
    evidence, census = recorded("batch")
    census.shortage.progress = 0.2
    assert "1/16 the size frees at least" in answer(evidence).advice


def test_a_checkpoint_that_was_left_on_the_gpu_is_not_the_batch():
    evidence, census = recorded("batch")
    census.lines = [HeldLine("train.py", 5, "state = torch.load(path)", 6 * GIB, 400)]
    found = answer(evidence)
    assert found.facts["cause"] == "kept-tensors" and "train.py:5" in found.summary


def test_without_a_model_or_a_trace_it_gives_torchs_own_figures():
    evidence, census = recorded("batch")
    census.memory.weights = 0
    found = answer(evidence)
    assert "cause" not in found.facts and "memory_job.py:39" in found.seen[2] and not found.commands
    evidence.watch = None
    assert answer(evidence).commands == ["gpudoctor watch --trace -- COMMAND"]


def test_an_error_that_was_caught_does_not_explain_another():
    evidence, _ = recorded("kept-graphs")
    evidence.text.allocations, evidence.text.messages = [], []
    assert "out-of-memory" not in {one.id for one in diagnose(evidence).findings}
    evidence.text = None  # the job sent its errors to a file
    assert answer(evidence).facts["cause"] == "kept-graphs"


def test_the_jobs_other_rank_is_no_neighbour():
    evidence, _ = recorded("kept-graphs")
    (failed,), uses = evidence.text.allocations, evidence.watch.figures.processes
    failed.own = failed.reserved = failed.allocated = 70 * GIB
    uses.append(replace(uses[0], pid=7, name="jax", peak_bytes=69 * GIB, memory=None))
    assert answer(evidence)
    uses[-1].in_job = False
    report = diagnose(evidence)
    assert "PID 7 (jax) had" in report.findings[0].summary and report.watch.blame == "neighbour"


def test_an_imbalance_is_explained_by_kind_and_by_line():
    evidence, uses = healthy(2), []
    splits = MemorySplit(GIB, GIB, 2 * GIB, activations=4 * GIB), MemorySplit(GIB, activations=GIB)
    for gpu, split, size in zip(evidence.gpus, splits, (9 * GIB, 3 * GIB), strict=True):
        gpu.clients = [Client(7, "compute", size, "live", "python", job=7)]
        gpu.memory = replace(gpu.memory, used=size, free=gpu.memory.total - size)
        uses.append(ProcessUse(7, "python", None, gpu.index, gpu.uuid, True, size, memory=split))
    uses[0].lines = [HeldLine("train.py", 5, "torch.load(path)", 3 * GIB)]
    evidence.watch = WatchEvidence(Watched(9, 9, 0, processes=uses), fullest=evidence.gpus)
    (found,) = (one for one in diagnose(evidence).findings if one.id == "memory-imbalance")
    assert "1,024 MiB of gradients, 2,048 MiB of optimizer state and 3,072 MiB of" in found.seen[1]
    assert found.seen[2] == "There alone, 3.0 GiB was allocated at train.py:5, torch.load(path)"
