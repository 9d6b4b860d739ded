import json

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from tests.support.driving import Driver, clean_environment
from tests.support.evidence import healthy
from tests.support.rules import all_cases


@pytest.mark.parametrize(
    ("fault", "severity", "arrange"), all_cases(), ids=[case[0] for case in all_cases()]
)
def test_each_rules_case_is_saved_and_named_by_the_real_command(fault, severity, arrange):
    evidence = healthy(2)
    next(arrange(evidence, evidence.gpus[0]))
    run = Driver(clean_environment()).explain(json.dumps(diagnose(evidence).to_dict()))
    assert run.faults[fault] == severity
