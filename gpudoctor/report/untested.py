"""Saying that a device did not get its tests, and what would test it."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from gpudoctor.diagnosis.occupancy.load import plan_test
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable
from gpudoctor.model.report import NO_ERROR, GpuReport, MigReport, Report
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import list_text


class Untested(NamedTuple):
    why: str
    option: str | None  # None if no option would test it as it is now
    partly: bool = False  # it passed the quick test


def untested(report: Report) -> dict[Target, Untested]:
    """The devices that have no error, but did not get all their tests."""
    evidence, found = report.evidence, {}
    if evidence.only_text or evidence.request.jobs:
        return {}
    for entry, gpu in zip(report.gpus, evidence.numbered_gpus, strict=True):
        parts: list[GpuReport | MigReport] = [*entry.mig] or [entry]
        for target, part in zip(gpu.targets, parts, strict=False):
            if part.verdict not in NO_ERROR:
                continue
            test = target.device.test
            if not evidence.request.active:
                found[target] = Untested("passive level", "--level quick")
            elif part.untested and test.passed:
                found[target] = Untested(test.why or "busy", None, partly=True)
            elif part.untested:
                found[target] = Untested(test.why or "no room", _option(report, target))
    return found


def _option(report: Report, target: Target) -> str | None:
    evidence = report.evidence
    bolder = replace(evidence, request=replace(evidence.request, include_busy=True))
    usage = usage_of(evidence, target)
    helps = not (evidence.request.include_busy or usage.idle)
    return "--include-busy" if helps and plan_test(bolder, target, usage).is_due else None


def _statements(report: Report) -> dict[str, Untested]:
    alike: dict[Untested, list[str]] = defaultdict(list)
    for target, reason in untested(report).items():
        alike[reason].append(target.label.removeprefix("GPU "))
    found = {}
    for reason, names in alike.items():
        who = f"GPUs {list_text(names)} were" if len(names) > 1 else f"GPU {names[0]} was"
        found[f"{who} not {'fully ' if reason.partly else ''}tested ({reason.why})."] = reason
    return found


def sentences(report: Report) -> list[str]:
    return [
        f"{text} To test: gpudoctor check {reason.option}"
        if reason.option
        else f"{text} Check again when it is free."
        for text, reason in _statements(report).items()
    ]


def notice(report: Report) -> str:
    """The one line of a gate that lets a job start without all that it was to check, or nothing."""
    said = [*_statements(report)] if report.evidence.request.active else []
    history = report.evidence.history
    if isinstance(history, Unavailable) and history != NOT_COLLECTED:
        said.append(f"The history was not read: {history.why}.")
    return escape_control(" ".join(said))
