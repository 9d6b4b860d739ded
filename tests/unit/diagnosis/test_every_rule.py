from importlib import import_module

import pytest

from gpudoctor.diagnosis.rule import HEADINGS
from gpudoctor.diagnosis.rules import RULES
from tests.support.driving import ROOT
from tests.support.scenario import FIRED, SPARED


def test_each_has_a_faulty_case_and_a_healthy_look_alike():
    for file in (ROOT / "tests/integration/scenarios").glob("test_*.py"):
        import_module(f"tests.integration.scenarios.{file.stem}")
    assert set(RULES) == FIRED
    assert set(RULES) == SPARED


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
