import json
import shutil

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.history.standing import earlier_tests, read_records
from gpudoctor.report.load import parse_report
from tests.support.driving import ROOT

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_next_step_has_sudo_where_only_root_can_clear_it(tmp_path, monkeypatch, is_writable):
    record = shutil.copy(FIXTURES / "tests-v1.json", tmp_path)
    evidence = parse_report((FIXTURES / "report-v1-healthy.json").read_text())
    evidence.gpus[0].uuid = json.loads((FIXTURES / "tests-v1.json").read_text())["gpus"][0]["uuid"]
    evidence.request.level, evidence.request.history = "passive", "/var/lib/gpudoctor/history.db"
    monkeypatch.setattr("os.access", lambda *_: is_writable)
    evidence.earlier_tests = earlier_tests(read_records([record]), diagnose(evidence))
    ((command,),) = (found.commands for found in diagnose(evidence).findings if found.standing)
    assert command.startswith("gpudoctor check" if is_writable else "sudo ")
