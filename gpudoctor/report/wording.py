"""Phrases that every format shares."""

from collections.abc import Iterator, Sequence

from gpudoctor.model.report import (
    Finding,
    GpuReport,
    MigReport,
    Report,
    Verdict,
    machine_verdict,
    verdict_of,
)
from gpudoctor.text.units import list_text


def devices(report: Report) -> Iterator[tuple[str, GpuReport, GpuReport | MigReport]]:
    """Each GPU and MIG instance, with its name in a report and the GPU that it is on."""
    for entry, gpu in zip(report.gpus, report.evidence.numbered_gpus, strict=True):
        yield f"GPU {entry.index}", entry, entry
        for part, instance in zip(entry.mig, gpu.mig, strict=False):
            yield f"GPU {entry.index} MIG {instance.slot}", entry, part


def title(report: Report) -> str:
    """The host, or for text alone where it came from."""
    text = report.evidence.text
    names = [name or "The text" for name in text.sources] if text and text.alone else []
    return list_text(names, most=3) or report.host


def verdict_words(report: Report) -> str:
    """For a headline, which begins with the host. Plain "healthy" is kept for what was proved."""
    if words := job_fault_words(report.verdict, report.findings):
        return words
    if report.verdict == "untested" and report.evidence.only_text:
        return "untested, and no fault found"
    if report.verdict != "healthy":
        return report.verdict
    if report.evidence.request.jobs:
        return "no fault found"
    return "healthy" if report.evidence.request.active else "no fault seen, but not tested"


def job_fault_words(verdict: Verdict, findings: Sequence[Finding]) -> str | None:
    """None unless it is a fault of the job that decided the verdict."""
    machines = machine_verdict(findings)
    if verdict not in ("unhealthy", "degraded") or verdict == machines:
        return None
    if verdict != verdict_of(findings, unsure=False):
        return None
    words = f"the job has {'a fault' if verdict == 'unhealthy' else 'a warning'}"
    return f"{machines}, and {words}" if machines == "degraded" else words


def subject(finding: Finding, report: Report, address: bool = True) -> str:
    gpus = finding.gpus
    slots = {part.uuid: part.slot for gpu in report.evidence.gpus for part in gpu.mig}
    names = [
        str(gpu.pci if gpu.index is None else gpu.index)
        + (f" MIG {slots.get(gpu.mig_uuid)}" if gpu.mig_uuid else "")
        for gpu in gpus
    ]
    if len(gpus) == 1:
        known = address and gpus[0].pci and gpus[0].index is not None
        return f"GPU {names[0]}" + (f" ({gpus[0].pci})" if known else "")
    return f"GPUs {list_text(names, most=16)}" if gpus else finding.subject or ""


def next_step(finding: Finding) -> tuple[str, list[str]]:
    """The advice and the commands. A symptom has neither of its own."""
    if finding.caused_by:
        return f"Deal with its cause, {finding.caused_by.partition('/')[0]}.", []
    return finding.advice, finding.commands


def notes(finding: Finding) -> list[str]:
    doubt: list[str] = [finding.confidence] if finding.confidence != "confirmed" else []
    return [*doubt, "ignored"] if finding.ignored else doubt
