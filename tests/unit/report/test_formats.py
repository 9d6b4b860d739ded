import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from gpudoctor import UsageError
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.report.formats import render
from gpudoctor.report.formats.markdown import escape
from gpudoctor.system.files import check_writable, write_file
from gpudoctor.text.terminal import escape_control
from tests.support.evidence import saved_evidence

HOSTILE = [
    "<b>",
    "](http://x.y)",
    "`",
    "|",
    "\n# ",
    "\x1b[2J",
    "\x00",
    '"',
    "\\",
    "&lt;",
    "*a*",
    "é",
]
NAMES = st.lists(st.sampled_from([*HOSTILE, "www.x.org", "\udc80", "~~a~~", "a"]), min_size=1)


def saved(name, rename=None, **request):
    evidence = saved_evidence(name)
    vars(evidence.request).update(request)
    if rename:
        evidence.hostname = evidence.gpus[0].name = rename
        for holder in evidence.host.all_holders:
            holder.name = rename
    return diagnose(evidence)


def cases(report):
    (suite,) = JUnitXml.fromstring(render(report, "junit").encode())
    names = [case.name for case in suite]
    assert len(set(names)) == len(names) == suite.tests
    return {case.name: [type(result).__name__ for result in case.result] for case in suite}


def samples(report):
    families = text_string_to_metric_families(render(report, "prometheus"))
    return [sample for family in families for sample in family.samples]


def test_the_line_leads_with_the_cause():
    assert render(saved("healthy"), "line") == "healthy: 1 GPU, quick check\n"
    assert render(saved("ghost-memory"), "line").startswith("ghost-memory GPU 0: 8.5 GiB is still")


def test_junit_has_a_case_for_each_check_and_fails_with_the_verdict():
    assert cases(saved("healthy")) == {
        f"GPU 0 {n}": [] for n in ("nvml", "memory", "compute", "copy")
    }
    ghost = cases(saved("ghost-memory"))
    assert (ghost["GPU 0 memory"], ghost["finding ghost-memory/0"]) == (["Skipped"], ["Failure"])
    assert ["Failure"] not in cases(saved("ghost-memory", ignore=["ghost-memory"])).values()


def test_prometheus_has_the_verdict_the_finding_and_the_time():
    found = samples(saved("ghost-memory"))
    ones = {s.name: s.labels for s in found if s.value == 1}
    assert ones["gpudoctor_verdict"] == {"verdict": "unhealthy"}
    assert ones["gpudoctor_findings"]["id"] == "ghost-memory"
    (began,) = (s.value for s in found if s.name == "gpudoctor_last_run_timestamp_seconds")
    assert began > 1.7e9 and all(sample.timestamp is None for sample in found)


@settings(max_examples=40)
@given(NAMES.map("".join))
def test_names_stay_text_in_every_format(name):
    report, plain = saved("ghost-memory", name), saved("ghost-memory")
    report.findings[0].summary = report.gpus[0].uuid = name
    line = render(report, "line").encode()
    assert len(line) <= 80 and line[:-1].decode("ascii").isprintable()
    assert cases(report) == cases(plain)
    assert escape_control(name) in {sample.labels.get("uuid") for sample in samples(report)}
    reader = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    def shape(text):
        return [(t.type, [c.type for c in t.children or []]) for t in reader.parse(text)]

    markdown = render(report, "markdown")
    assert shape(markdown) == shape(render(plain, "markdown"))
    assert (
        reader.parse(markdown)[1].children[0].content
        == f"{escape_control(name).strip()}: unhealthy"
    )
    assert "www." not in markdown and "http:" not in markdown


def test_a_file_is_replaced_in_one_step_and_a_pipe_is_written_in_place(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with open(file) as reader:
        write_file(str(file), "new")
        assert (reader.read(), file.read_text()) == ("old", "new")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write_file, args=(str(pipe), "text"), daemon=True).start()
    assert pipe.read_text() == "text" and pipe.is_fifo()
    assert sorted(os.listdir(tmp_path)) == ["file", "pipe"]


def test_a_link_that_cannot_be_followed_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UsageError, match="cannot write"):
        check_writable(str(tmp_path / "loop"))


def test_no_emoji_code_survives_in_markdown_and_an_address_stays_readable():
    assert all(escape(code).startswith("\\:") for code in (":+1:", ":100:", ":8ball:", ":fire:"))
    assert escape("0000:12:00.0") == "0000:12:00.0"
