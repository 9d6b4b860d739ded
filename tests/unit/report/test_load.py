import json
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.api.explain import explain
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.codec import fields_of
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.readings import Unavailable
from gpudoctor.report.formats.table import render_table
from gpudoctor.report.load import parse_report
from tests.support.driving import ROOT
from tests.support.rules import diagnose_strictly

TEXT = (ROOT / "tests/fixtures/report-v1-ghost-memory.json").read_text()
SCALARS = {
    int: st.sampled_from([0, 1, 2, 3, 5, 15, 999, 1 << 34]),
    float: st.sampled_from([-1.0, 0.0, 0.5, 1e6]),
    str: st.sampled_from(["", "cuInit", "nvidia", "/dev/nvidia0", "\x1b[2J\n", "\udc80"]),
    bool: st.booleans(),
    NoneType: st.none(),
}


def values_of(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return st.one_of(*map(values_of, arguments))
    if origin is Literal:
        return st.sampled_from(arguments)
    if origin is list:
        return st.lists(values_of(arguments[0]), max_size=2)
    if origin is dict:
        return st.dictionaries(SCALARS[str], values_of(arguments[1]), max_size=2)
    if is_dataclass(kind):
        return st.builds(kind, **{name: values_of(f.type) for name, f in fields_of(kind).items()})
    return SCALARS[kind]


@settings(max_examples=20)
@given(values_of(Evidence))
def test_any_evidence_survives_saving_and_is_shown_as_text(evidence):
    report = diagnose_strictly(evidence)
    saved = json.dumps(report.to_dict())
    assert json.dumps(diagnose(parse_report(saved)).to_dict()) == saved
    assert render_table(report).replace("\n", "").isprintable()
    keys = [finding.key for finding in report.findings]
    assert len(set(keys)) == len(keys)
    assert {finding.caused_by for finding in report.findings} <= {None, *keys}


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(TEXT), sort_keys=True).encode(),
        f"Welcome to node7 {{motd}}\n```json\n{TEXT}```\nConnection closed.\n".encode(),
        TEXT.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        "".join(f"2026-03-01T10:22:31.1234567Z {line}\n" for line in TEXT.splitlines()).encode(),
        "".join(json.dumps({"log": f"{line}\n"}) + "\n" for line in TEXT.splitlines()).encode(),
        json.dumps(json.loads(TEXT), sort_keys=True, indent=1).encode(),
        TEXT.replace('  "evidence"', 'Warning: a line from standard error\n  "evidence"').encode(),
    ],
    ids=[
        "bom",
        "utf-16",
        "crlf",
        "one line",
        "pasted",
        "from a web page",
        "time stamps",
        "docker",
        "sorted",
        "interrupted",
    ],
)
def test_ordinary_mess_changes_nothing(data):
    assert explain(data).to_dict() == diagnose(parse_report(TEXT)).to_dict()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": 1}', "no schema_version"),
        ('{"schema_version": "one"}', "schema_version should be a whole number"),
        ('{"schema_version": 1, "evidence": {}}', "evidence is missing"),
        (TEXT.replace('"state": "gone"', '"state": 4'), r"clients\[0\].state should be one of"),
        (TEXT.replace('"timeout": 30.0', '"timeout": NaN'), "timeout should be a number"),
        (TEXT.replace('"hostname"', '"name"'), "evidence.hostname is missing"),
        ('{"a":' * 100_000, "nested"),
    ],
    ids=lambda value: value[-20:],
)
def test_damage_is_named(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_report(text)


@given(st.integers(TEXT.index(":"), len(TEXT.rstrip()) - 1))
def test_a_report_cut_anywhere_is_refused(length):
    with pytest.raises(UsageError):
        explain(TEXT[:length])


def test_a_missing_reading_cannot_be_taken_for_a_good_one():
    with pytest.raises(TypeError):
        bool(Unavailable("denied"))


def test_what_the_first_release_saved_only_as_words_still_steers():
    saved = json.loads(TEXT)
    saved["evidence"]["stalls"] = [{"call": "cuInit", "outcome": "crashed", "seconds": 1}]
    saved["evidence"]["nccl"] = {"not_run": "it did not finish"}
    report = explain(json.dumps(saved))
    assert "driver-crashed" in [found.id for found in report.findings]
    assert [gap.essential for gap in report.not_checked if gap.what == "NCCL"] == [True]
