"""Each pattern's example is its test."""

import re

import pytest

import gpudoctor
from gpudoctor.catalog.code_names import code_named
from gpudoctor.catalog.kernel_events import NODE_PREFIXES, PATTERNS, parse_line
from gpudoctor.catalog.matching import all_phrases, hits_of
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.catalog.messages.kernel import LINE_PREFIXES
from gpudoctor.catalog.xids import XIDS
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.signs import squash
from tests.support.driving import ROOT
from tests.unit.logs.samples import SAMPLES

PHRASES = [pytest.param(*entry, id=f"{entry[0]}: {entry[2].text}") for entry in all_phrases()]


def kinds_found(text):
    return {message.kind for message in gpudoctor.explain(text).evidence.text.messages}


@pytest.mark.parametrize(("kind", "key", "phrase"), PHRASES)
def test_each_phrase_matches_its_own_example(kind, key, phrase):
    (hit, *_) = hits_of(LogChunk("", 1, phrase.example.encode()), kind, key, phrase)
    assert hit.kind == ("cuda-unknown" if kind == "cuda-number" else kind)


@pytest.mark.parametrize("kind", [kind for kind, entry in CATALOG.items() if entry.phrases])
def test_each_kind_leads_to_a_finding_with_a_next_step(kind):
    entry = CATALOG[kind]
    example = next(phrase.example for own, _, phrase in all_phrases() if own == kind)
    report = gpudoctor.explain(example)
    is_silent = entry.harmless or (
        entry.is_a_fact and kind not in ("nccl-duplicate", "cuda-number")
    )
    assert bool(report.findings) != bool(is_silent)
    assert all(found.advice or found.commands or found.caused_by for found in report.findings)


def test_the_kinds_that_parsers_add_have_samples():
    from_parsers = {kind for kind, entry in CATALOG.items() if not entry.phrases}
    assert from_parsers <= {kind for text, _ in SAMPLES.values() for kind in kinds_found(text)}


def test_entries_and_rules_name_only_what_exists():
    for kind, entry in CATALOG.items():
        assert set(entry.faults) <= set(RULES) and len(entry.faults) <= 4, kind
        assert set(entry.unless) <= set(CATALOG), kind
    for rule in RULES.values():
        for entry in map(CATALOG.get, rule.remedies):
            assert rule.id in entry.faults or entry.cuda or entry.nvml
    assert {xid.fault for xid in XIDS.values()} <= set(RULES)


@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.example[:40])
def test_each_kernel_event_is_read_live_and_from_a_paste(pattern):
    assert re.match(pattern.regex, pattern.example) and pattern.example.startswith(
        LINE_PREFIXES + NODE_PREFIXES
    )
    (line,) = gpudoctor.explain(f"[ 81.25] {pattern.example}").evidence.host.kernel_log
    assert parse_line(line).kind == pattern.kind


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "header", "prefix"),
    [("cuda", "cuda.h", "CUDA_ERROR_"), ("nvml", "nvml.h", "NVML_ERROR_")],
)
def test_the_error_codes_are_those_of_nvidias_header(library, header, prefix):
    text = (ROOT / "build/nvidia/nvidia/cu13/include" / header).read_text()
    declared = {name: int(code) for name, code in re.findall(rf"({prefix}\w+) += (\d+)", text)}
    assert len(declared) > 25
    assert {name: code_named(library, squash(name)) for name in declared} == declared
