"""Testing a rule on evidence, and holding it to the readings that it declares."""

import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.codec import fields_of
from gpudoctor.model.gpu import Device, Gpu
from gpudoctor.model.host import Host
from tests.support.driving import ROOT
from tests.support.evidence import healthy

CASES = []  # (fault, severity, the function that arranges it)
_OWNERS = {Host: "host", Device: "device", Gpu: "gpu"}
_READINGS = {
    (kind is Host, name): f"{owner}.{name}"
    for kind, owner in reversed(_OWNERS.items())
    for name, item in fields_of(kind).items()
    if "label" in item.metadata and name != "answered"  # which has a check of its own
}
DECLARED = {path for rule in RULES.values() for path in (*rule.reads, *rule.consults)}


def judges(fault, severity="error"):
    """The function spoils a healthy machine of two GPUs, yields, and makes it a look-alike."""

    def decorate(arrange):
        def test():
            evidence = healthy(2)
            steps = arrange(evidence, evidence.gpus[0])
            next(steps)
            found = [one for one in diagnose_strictly(evidence).findings if one.id == fault]
            assert [one.severity for one in found[:1]] == [severity], found
            assert found[0].advice or found[0].commands or severity == "info"
            next(steps, None)
            assert [one for one in diagnose_strictly(evidence).findings if one.id == fault] == []

        CASES.append((fault, severity, arrange))
        return test

    return decorate


def faults_in(evidence):
    """Each finding's fault, severity and subject."""
    return [(one.id, one.severity, one.subject) for one in diagnose_strictly(evidence).findings]


def gaps_in(evidence):
    return {gap.what: gap.why for gap in diagnose(evidence).not_checked}


def all_cases():
    for file in (ROOT / "tests/unit/diagnosis").glob("*/test_*.py"):
        import_module(f"tests.unit.diagnosis.{file.parent.name}.{file.stem}")
    unique = {
        arrange.__qualname__: (fault, severity, arrange) for fault, severity, arrange in CASES
    }
    return [unique[name] for name in sorted(unique)]


def diagnose_strictly(evidence):
    """What a rule reads itself, it must declare. What a shared analysis reads, some rule must."""
    with _watching_reads() as undeclared:
        report = diagnose(evidence)
    assert not undeclared, f"add these to `reads` or `consults`: {sorted(undeclared)}"
    return report


@contextmanager
def _watching_reads():
    undeclared, judging = set(), []

    def watched(rule):
        def judge(context):
            judging.append(rule)
            yield from rule.judge(context)
            judging.pop()

        judge.__doc__ = rule.judge.__doc__
        return replace(rule, judge=judge)

    def read(subject, name):
        if judging and (path := _READINGS.get((type(subject) is Host, name))):
            rule = judging[-1]
            directly = sys._getframe(1).f_code.co_filename == rule.judge.__code__.co_filename
            if path not in ((*rule.reads, *rule.consults) if directly else DECLARED):
                undeclared.add((rule.id if directly else "some rule", path))
        return object.__getattribute__(subject, name)

    with ExitStack() as stack:
        stack.enter_context(patch.dict(RULES, {id: watched(rule) for id, rule in RULES.items()}))
        for kind in (Host, Device):
            stack.enter_context(patch.object(kind, "__getattribute__", read))
        yield undeclared
