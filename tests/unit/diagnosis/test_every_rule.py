import json
from dataclasses import replace

import pytest

import gpudoctor
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.diagnosis.gpu.active_tests import GPU_TESTS, GpuTest
from gpudoctor.diagnosis.rule import HEADINGS, Claim, Rule
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.results import GpuTestResult
from tests.support.evidence import healthy, saved_evidence
from tests.support.rules import all_cases, diagnose_strictly


def test_each_has_a_faulty_case_and_a_look_alike():
    assert diagnose(healthy(2)).findings == []
    assert {fault for fault, _, _ in all_cases()} == set(RULES)


@pytest.mark.parametrize(
    ("fault", "severity", "arrange"), all_cases(), ids=[case[0] for case in all_cases()]
)
def test_each_case_is_saved_and_named_again(fault, severity, arrange):
    evidence = healthy(2)
    next(arrange(evidence, evidence.gpus[0]))
    report = gpudoctor.explain(json.dumps(diagnose(evidence).to_dict()))
    assert next(one.severity for one in report.findings if one.id == fault) == severity
    assert fault in str(report)


def test_a_reading_that_is_not_declared_is_refused(monkeypatch):
    monkeypatch.setitem(RULES, "power-brake", replace(RULES["power-brake"], reads=()))
    with pytest.raises(AssertionError, match="clock_reasons"):
        diagnose_strictly(healthy())


def test_a_missing_rating_is_listed_where_it_would_be_used():
    evidence = saved_evidence("full")
    evidence.gpus[0].rated_bandwidth = Unavailable("unsupported")
    assert "rated bandwidth" in [gap.what for gap in diagnose(evidence).not_checked]


def test_a_finding_with_a_subject_fails_its_node_check_and_no_gpu(monkeypatch):
    def judge(context):
        yield Claim("A port is down.", action="none", subject="mlx5_3:1")

    monkeypatch.setitem(RULES, "port", Rule("port", check="kernel-log")(judge))
    report = diagnose(healthy())
    assert (report.verdict, report.checks["kernel-log"]) == ("unhealthy", "failed")
    assert report.gpus[0].verdict == "healthy"


def test_a_registered_gpu_test_needs_no_field_or_rule_of_its_own(monkeypatch):
    tests = (*GPU_TESTS, GpuTest("new", "quick", print, "compute-mismatch"))
    monkeypatch.setattr("gpudoctor.diagnosis.gpu.active_tests.GPU_TESTS", tests)
    evidence = healthy()
    older = diagnose(evidence)
    assert older.verdict == "healthy" and "new" not in older.gpus[0].checks
    evidence.known_tests.append("new")
    assert diagnose(evidence).verdict == "unknown"
    evidence.gpus[0].test.results["new"] = GpuTestResult(["A sum was short."])
    report = diagnose(evidence)
    assert (report.gpus[0].checks["new"], report.findings[0].id) == (
        "failed",
        "compute-mismatch",
    )


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_each_is_documented_and_is_never_its_own_cause(rule):
    assert tuple(rule.sections) == HEADINGS
    assert all(rule.sections.values())
    causes = {*rule.caused_by, *rule.follows}
    for _ in RULES:
        causes |= {
            earlier for cause in causes for earlier in RULES[cause].caused_by + RULES[cause].follows
        }
    assert rule.id not in causes
