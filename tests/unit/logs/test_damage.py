"""Text as people really save it gives what the clean text gives."""

import bz2
import gzip
import json
import lzma
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpudoctor
from gpudoctor.report.formats import FORMATS, render
from tests.unit.logs.samples import SAMPLES

TEXTS = st.sampled_from([text for text, _ in SAMPLES.values()])
PREFIXES = (
    *("", "> ", "> > ", "[rank3]: ", " 12: ", "[default0]:", "[1,5]<stderr>:", "node07: "),
    *("2026-03-01T10:22:31.1234567Z ", "2026-03-01T10:22:31.5+01:00 stderr F ", "[ 8123.441200] "),
    *("Mär  3 04:27:08 gpu7 kernel: ", "[pod/train-0/main] ", "trainer-1  | ", "#14 3.201 "),
    "(EngineCore_0 pid=41) ERROR 03-01 10:22:31 [core.py:708] ",
)
LINE_DAMAGE = (
    lambda line: line,
    lambda line: f"\x1b[1;31m{line.replace('CUDA', chr(27) + '[0mCUDA')}\x1b[0m",
    lambda line: line.replace(" ", "\N{NO-BREAK SPACE}"),
    lambda line: line.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}"),
)
FRAMES = (
    lambda lines: lines,
    lambda lines: ["It says, café:", "```text", *lines, "```"],
    lambda lines: [f" 10%|#   | 1/10\r 20%|##  | 2/10\r{lines[0]}", *lines[1:]],
    lambda lines: [json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in lines],
)
SAVES = (
    lambda text: text.encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: text.encode("utf-16-le"),
    lambda text: text.encode("cp1252"),
    lambda text: gzip.compress(text.encode()),
    lambda text: lzma.compress(text.encode("utf-16"), preset=0),
    lambda text: bz2.compress(text.encode(), 1),
)


def by_words(line, width):
    return textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False)


def by_columns(line, width):
    return [line[start : start + width] for start in range(0, len(line), width)]


def essence(text):
    findings = gpudoctor.explain(text).findings
    return [(f.key, f.severity, f.confidence, f.summary, f.commands, f.caused_by) for f in findings]


@pytest.mark.slow
@settings(max_examples=500)
@given(
    TEXTS,
    st.sampled_from([None, by_words, by_columns]),
    st.integers(60, 120),
    *map(st.sampled_from, (PREFIXES, LINE_DAMAGE, FRAMES, SAVES)),
)
def test_damage_changes_no_finding(text, wrap, width, prefix, spoil, frame, save):
    lines = text.split("\n")
    lines = [part for line in lines for part in wrap(line, width)] if wrap else lines
    assert essence(save("\n".join(frame([prefix + spoil(line) for line in lines])))) == essence(
        text
    )


@settings(max_examples=120)
@given(
    st.lists(
        st.tuples(TEXTS, st.integers(0, 999), st.integers(0, 99), st.binary(max_size=6)), max_size=4
    )
)
def test_no_input_raises(pieces):
    data = b"\n".join(
        text.encode()[: cut % len(text)] + junk + text.encode()[cut % len(text) + gap :]
        for text, cut, gap, junk in pieces
    )
    with suppress(gpudoctor.UsageError):
        report = gpudoctor.explain(data)
        assert all(render(report, form) for form in FORMATS)
        assert essence(json.dumps(report.to_dict())) == essence(data)


def test_a_cut_gzip_gives_what_it_holds_and_is_never_healthy():
    filler = "".join(f"step {n}\n" for n in range(20_000))
    for text, verdict in (("NCCL INFO\n", "unknown"), ("cuInit err: 999\n", "unhealthy")):
        report = gpudoctor.explain(gzip.compress((text + filler).encode())[:-2000])
        assert report.verdict == verdict and "cut short" in report.not_checked[0].why


@pytest.mark.slow
def test_input_past_a_limit_is_refused(monkeypatch):
    with pytest.raises(gpudoctor.UsageError, match="line of over 64 MiB"):
        gpudoctor.explain(b"." * (66 << 20))
    monkeypatch.setattr("gpudoctor.logs.limits.LARGEST_UNPACKED", 2 << 20)
    for compress in (gzip.compress, lzma.compress, bz2.compress):
        with pytest.raises(gpudoctor.UsageError, match="unpacks to over"):
            gpudoctor.explain(compress(b"." * (4 << 20)))


@pytest.mark.parametrize("name", ["bare, on a full card", "recovery", "a starred mode"])
def test_a_wrap_may_fall_in_any_column(name):
    text = SAMPLES[name][0]
    for width in range(60, 90):
        lines = [part for line in text.split("\n") for part in by_columns(line, width)]
        assert essence("\n".join(lines)) == essence(text), width
