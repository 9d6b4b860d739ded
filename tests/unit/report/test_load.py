import json
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.codec import fields_of
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.readings import Unavailable
from gpudoctor.report.formats.table import render_table
from gpudoctor.report.load import parse_report
from tests.support.driving import ROOT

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


@settings(max_examples=30)
@given(values_of(Evidence))
def test_any_evidence_survives_saving_and_is_shown_as_text(evidence):
    report = diagnose(evidence)
    saved = json.dumps(report.to_dict())
    assert json.dumps(diagnose(parse_report(saved.encode())).to_dict()) == saved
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
    ],
    ids=["bom", "utf-16", "crlf", "one line", "pasted", "from a web page"],
)
def test_ordinary_mess_changes_nothing(data):
    assert diagnose(parse_report(data)).findings == diagnose(parse_report(TEXT.encode())).findings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ('{"name": 1}', "no schema_version"),
        ('{"schema_version": "one"}', "schema_version should be a whole number"),
        ('{"schema_version": 1, "evidence": {}}', "evidence is missing"),
        (TEXT.replace('"state": "gone"', '"state": 4'), r"clients\[0\].state should be one of"),
        (TEXT.replace('"timeout": 30.0', '"timeout": NaN'), "timeout should be a number"),
        (TEXT.replace('"hostname"', '"name"'), "evidence.hostname is missing"),
        (TEXT + TEXT, "more than one report"),
        ('{"a":' * 100_000, "nested"),
    ],
    ids=lambda value: value[-20:],
)
def test_damage_is_named(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_report(text.encode())


@given(st.integers(0, len(TEXT.rstrip()) - 1))
def test_a_report_cut_anywhere_is_refused(length):
    with pytest.raises(UsageError):
        parse_report(TEXT[:length].encode())


def test_a_missing_reading_cannot_be_taken_for_a_good_one():
    with pytest.raises(TypeError):
        bool(Unavailable("denied"))
