import json
import os
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.fleet.merge import merge
from gpudoctor.fleet.node_report import find_document, parse_node
from gpudoctor.report.fleet import render
from gpudoctor.report.formats import FORMATS
from tests.support.driving import ROOT, Driver, clean_environment

FIXTURES = ROOT / "tests/fixtures"
anywhere = Driver(clean_environment())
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


def test_saved_reports_merge_in_every_format_and_the_result_opens_again(tmp_path):
    reports = {f"gpu{n:03}": saved() for n in range(1, 6)}
    reports |= {name: saved("ghost-memory") for name in ("gpu017", "gpu203")}
    reports["gpu003"] |= {"schema_version": 7, "evidence": 1, "driver": "999.1", "new": []}
    reports["gpu004"]["time"] = "2026-01-01T00:00:00Z"
    reports["gpu005"]["gpus"] *= 2
    reports["gpu002"]["evidence"]["gpus"][0]["test"]["memory"]["read_rate"] /= 2
    for host, report in reports.items():
        (tmp_path / f"{host}.json").write_text(
            f"Last login: {{\n{json.dumps(report | {'host': host})}"
        )
    (tmp_path / "gpu006.json").write_text(json.dumps(saved())[:500])
    run = anywhere.run(
        "fleet", tmp_path, *(f"--report={form}:{tmp_path}/out.{form}.txt" for form in FORMATS)
    )
    assert run.code == 1 and "ERROR ghost-memory gpu[017,203]" in run.text
    assert (
        "gpu004: stale" in run.text and "gpu006: unknown: its file is no whole report" in run.text
    )
    assert "Healthy: 'gpu[001-005]'" in run.out and "--exclude='gpu[006,017,203]'" in run.out
    merged = json.loads((tmp_path / "out.json.txt").read_text())
    odd = {one["what"]: one["hosts"] for one in merged["odd"]}
    assert odd == {"driver": "gpu003", "GPU count": "gpu005", "memory bandwidth": "gpu002"}
    assert all("ghost-memory" in (tmp_path / f"out.{form}.txt").read_text() for form in FORMATS)
    assert anywhere.run("fleet", tmp_path / "out.json.txt").out == run.out


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_file_that_cannot_be_read_costs_only_its_node(tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(saved()))
    (tmp_path / "gone.json").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.json")
    run = anywhere.run("fleet", "--format", "json", tmp_path)
    assert (run.code, run.report["exclude"], len(run.report["nodes"])) == (3, "gone", 2)


def test_a_released_fleet_report_opens_whole():
    file = FIXTURES / "fleet-v1.json"
    released, opened = (
        json.loads(file.read_text()),
        anywhere.run("fleet", "--format", "json", file).report,
    )
    assert holds(opened, released | {"time": opened["time"], "version": opened["version"]})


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--hosts", ""],
        ["--hosts", "gpu[1-"],
        ["--hosts", "n[1-99999999999]"],
        ["--hosts=-oProxyCommand=x"],
        ["--hosts", "@nothing"],
        ["--slurm"],
        [],
        ["missing.json"],
        ["--hosts", "a", "--", "--level", "x"],
    ],
)
def test_nonsense_gets_one_line(options):
    run = anywhere.run("fleet", *options)
    assert (run.code, run.out, len(run.err.splitlines())) == (2, "", 1), run.err


def test_distributed_outside_a_launcher_gets_one_line():
    run = anywhere.run("check", "--distributed")
    assert (run.code, len(run.err.splitlines())) == (2, 1) and "torchrun" in run.err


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
