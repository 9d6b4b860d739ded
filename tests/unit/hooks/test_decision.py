"""When a node leaves service and returns, over many rounds."""

import json

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.hooks.service import decision
from gpudoctor.hooks.service.decision import Notes, Place
from gpudoctor.hooks.service.reasons import Reason, plain
from gpudoctor.model.codec import decode
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.standing import EarlierTests, FailedTest, GpuRecord
from gpudoctor.text.units import DAY
from tests.support.driving import ROOT

HELD = Reason("xid-error", (0,))
OUT = Place(HELD, is_out=True, longest_load=20)


def saved(name, *failed):
    document = json.loads((ROOT / f"tests/fixtures/report-v1-{name}.json").read_text())
    evidence = decode(Evidence, document["evidence"], "evidence")
    evidence.earlier_tests = EarlierTests([GpuRecord(evidence.gpus[0].uuid, list(failed))])
    return diagnose(evidence)


def rounds_until_a_test(look, notes):
    return next(n for n in range(1, 999) if decision.decide(look, OUT, notes).step == "test")


@pytest.mark.parametrize(("nodes", "cap"), [(0, 2), (29, 2), (30, 3), (5000, 500)])
def test_the_cap(nodes, cap):
    assert decision.cap(nodes) == cap


@pytest.mark.parametrize(
    "reason",
    [
        Reason("no-gpu"),
        Reason("nvlink-error", (0, 7)),
        Reason("rdma-port-down", part="mlx5_3:1"),
        Reason("host-hardware-error", part="memory controller mc0"),
        Reason("policy-mismatch", (1,), detail=plain("It is 580 - not `570` (gpudoctor).")),
    ],
)
def test_a_reason_is_read_back(reason):
    assert Reason.parse(str(reason)) == Reason.at_the_start_of(f"{reason}. More.") == reason


def test_a_fault_that_keeps_returning_must_stay_away_ever_longer_until_a_day_has_passed():
    look, notes, waits = saved("healthy"), Notes(), []
    for _ in range(6):
        waits.append(rounds_until_a_test(look, notes))
        decision.note_return(notes, HELD, look.evidence.began)
    assert waits == [1, 1, 4, 16, 64, 64]
    look.evidence.began += DAY
    assert rounds_until_a_test(look, notes) == 1


def test_a_gpu_that_keeps_failing_its_test_is_tested_ever_less_often():
    look, failure, notes, waits = saved("healthy"), saved("ghost-memory"), Notes(), []
    for _ in range(7):
        waits.append(rounds_until_a_test(look, notes))
        assert decision.after_test(failure, OUT, notes).step == "hold"
    assert waits == [1, 1, 1, 2, 2, 2, 3]


def test_the_test_is_the_one_that_failed_and_a_long_one_is_left_to_a_person():
    failed = FailedTest("compute-mismatch", "Wrong.", "none", "", ["stress"], "stress", 60)
    look = saved("healthy", failed)
    held = decision.decide(look, OUT, Notes())
    assert held.step == "hold" and "--level stress --duration 60s" in held.why
    test = decision.decide(look, OUT._replace(longest_load=600), Notes()).test
    assert (test.level, test.duration) == ("stress", 60)
    assert decision.decide(look, Place(), Notes()).step == "take-out"


@pytest.mark.parametrize(
    "place",
    [
        OUT._replace(in_use="a job has one"),
        OUT._replace(is_anothers=True),
        OUT._replace(held=Reason("host-hardware-error")),
        OUT._replace(held=Reason("xid-error", (5,))),
        OUT._replace(is_out=False),
        Place(),
    ],
)
def test_only_an_idle_node_that_we_hold_gets_load(place):
    assert decision.decide(saved("healthy"), place, Notes()).test is None
