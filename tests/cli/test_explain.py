import json
import subprocess

import jsonschema
import pytest

from gpudoctor.diagnosis.verdict import diagnose
from gpudoctor.model.report import SCHEMA_VERSION
from gpudoctor.parse.saved_report import parse_report
from tests.support.driving import ROOT, Driver, clean_environment

FIXTURES = sorted((ROOT / "tests/fixtures").glob("report-v*.json"))
GHOST = ROOT / "tests/fixtures/report-v1-ghost-memory.json"
anywhere = Driver(clean_environment())


def assert_contains(new, old, path="evidence"):
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_contains(new_item, old_item, path)
    else:
        assert new == old, path


def test_every_format_version_has_a_real_report():
    versions = {json.loads(file.read_text())["schema_version"] for file in FIXTURES}
    assert versions == set(range(1, SCHEMA_VERSION + 1))


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: file.stem)
def test_a_released_report_opens_whole(file):
    saved = json.loads(file.read_text())
    opened = diagnose(parse_report(file.read_bytes())).to_dict()
    assert_contains(opened["evidence"], saved["evidence"])
    assert_contains(opened["gpus"], saved["gpus"])
    assert [f["key"] for f in opened["findings"]] == [f["key"] for f in saved["findings"]]
    assert (opened["verdict"], opened["time"]) == (saved["verdict"], saved["time"])
    jsonschema.validate(saved, json.loads((ROOT / "docs/report.schema.json").read_text()))


def test_the_findings_come_from_the_evidence_not_from_the_file():
    saved = json.loads(GHOST.read_text()) | {"findings": [], "verdict": "healthy", "new key": 1}
    process = anywhere.start("explain", "--format", "json", stdin=subprocess.PIPE)
    run = anywhere.finish(process, stdin=json.dumps(saved))
    assert (run.code, run.faults) == (1, {"ghost-memory": "error"})


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (GHOST.read_text()[:900], 2, "cut short"),
        ('{"schema_version": 2}', 2, "newer gpudoctor"),
        ("Segmentation fault\n", 3, "not a saved report"),
        (None, 2, "No such file"),
    ],
    ids=["cut", "newer", "text", "missing"],
)
def test_bad_input_gets_one_line_with_the_cause(tmp_path, content, code, cause):
    if content:
        (tmp_path / "input").write_text(content)
    run = anywhere.run("explain", tmp_path / "input")
    assert (run.code, run.out, run.err.count("\n")) == (code, "", 1)
    assert cause in run.err
