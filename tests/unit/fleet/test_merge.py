import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.fleet.merge import merge
from gpudoctor.fleet.node_report import find_document, parse_node
from gpudoctor.report.formats import FORMATS, render
from tests.support.driving import ROOT
from tests.support.evidence import healthy, hold, xid

FIXTURES = ROOT / "tests/fixtures"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "name", "index", "gpus"]), inner, max_size=3)
    ),
    max_leaves=6,
)


def saved(name="healthy", **changes):
    return json.loads((FIXTURES / f"report-v1-{name}.json").read_text()) | changes


def test_a_node_is_never_better_than_its_findings_or_its_silence():
    lying, empty = saved("ghost-memory", verdict="healthy"), saved(gpus=[])
    verdicts = [parse_node(one).verdict for one in (lying, empty, saved(verdict="splendid"))]
    assert verdicts == ["unhealthy", "unknown", "unknown"]
    assert find_document(b'{"verdict": "healthy"} ' + b"[" * 10**5) is None


@settings(max_examples=60)
@given(
    st.sampled_from(sorted(saved())),
    st.sampled_from(sorted(saved("ghost-memory")["findings"][0])),
    JSON,
    JSON,
)
def test_nothing_that_a_node_says_breaks_a_format(key, finding_key, value, other):
    document = saved("ghost-memory", host="$(x)[1-9]\x1b")
    document["findings"][0][finding_key] = other
    report = merge([parse_node(document | {key: value})])
    texts = {form: render(report, form) for form in FORMATS}
    assert ElementTree.fromstring(texts["junit"].encode()).get("tests") != "0"
    assert not set(report.exclude + report.healthy) & set("$([ \x1b") and len(texts["line"]) <= 80


def test_a_command_is_shared_only_if_it_is_right_for_every_node():
    def folded(*commands):
        documents = [saved("ghost-memory", host=f"n{n}") for n in range(len(commands))]
        for document, command in zip(documents, commands, strict=True):
            document["findings"][0]["commands"] = [command]
        (found,) = merge(list(map(parse_node, documents))).findings
        return found.commands

    assert (folded("reset 1", "reset 1"), folded("reset 1", "reset 5")) == (
        ["reset 1"],
        ["gpudoctor check"],
    )


def node_with(host, *xids, released=False):
    evidence = healthy()
    evidence.hostname = host
    for code in xids:
        xid(evidence, code, age=-1)
    document = diagnose(evidence).to_dict()
    for found in document["findings"] if released else []:
        del found["facts"], found["ranks"]
    return parse_node(document)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("one", "other"), [(62, 109), (54, 151), (48, 171)])
def test_different_xids_stay_apart(one, other, released):
    nodes = [
        node_with(host, code, released=released)
        for host, code in (("a", one), ("b", one), ("c", other))
    ]
    shown = [(found.hosts, found.summary.partition(":")[0]) for found in merge(nodes).findings]
    assert shown == [("a,b", f"Xid {one}"), ("c", f"Xid {other}")]


def test_one_fault_with_different_figures_is_one_and_keeps_only_the_facts_that_agree():
    nodes = []
    for host, pid, mib in (("a", 81, 600), ("b", 4410, 30_000)):
        evidence = healthy()
        hold(evidence.gpus[0], pid, mib, state="gone")
        nodes.append(parse_node(diagnose(evidence).to_dict(), host))
    (found,) = merge(nodes).findings
    assert (found.hosts, found.facts, nodes[0].findings[0].facts) == (
        "a,b",
        {},
        {"bytes": 600 << 20},
    )
