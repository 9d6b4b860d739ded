"""The text files of a bundle, in plain words for a vendor."""

from collections.abc import Mapping

from gpudoctor.model.history import KnownGpu
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import GpuReport, Report
from gpudoctor.report.episodes import Kept, render_history
from gpudoctor.report.wording import subject, title, verdict_words
from gpudoctor.text.terminal import escape_control, paragraphs, wrap
from gpudoctor.text.units import cuda_version_text, duration_text


def summary(report: Report) -> str:
    cuda = got(report.evidence.driver.cuda_version)
    head = {
        "Host": title(report),
        "Time": report.time,
        "Result": f"{verdict_words(report)} (gpudoctor {report.version}, {report.level} check)",
        "Driver": report.driver,
        "CUDA": cuda and cuda_version_text(cuda),
        "Kernel": report.evidence.host.kernel,
    }
    blocks = [_rows(head)]
    for found in report.findings:
        heading = f"{found.severity.upper()} {found.id} {subject(found, report)}".rstrip()
        seen = (line for text in found.seen for line in wrap(text, "  - "))
        blocks.append([*wrap(f"{heading} ({found.confidence})"), *wrap(found.summary, "  "), *seen])
    worst_first = sorted(report.gpus, key=lambda gpu: gpu.verdict in ("healthy", "untested"))
    blocks += map(_identity, worst_first)
    if report.not_checked:
        blocks.append(wrap(f"Not checked: {'; '.join(map(str, report.not_checked))}.", rest="  "))
    return paragraphs(blocks)


def _identity(gpu: GpuReport) -> list[str]:
    counts = (f"{n:,} {kind.replace('_', ' ')}" for kind, n in gpu.lifetime_errors.items())
    facts = {
        "Serial": gpu.serial,
        "Part number": gpu.part_number,
        "Slot": gpu.slot,
        "PCI address": gpu.pci,
        "UUID": gpu.uuid,
        "VBIOS": gpu.vbios,
        "In its life": ", ".join(counts),
    }
    heading = f"GPU {gpu.index}, {gpu.name or 'name unknown'}: {gpu.verdict}"
    return [escape_control(heading), *(f"  {row}" for row in _rows(facts))]


def _rows(facts: Mapping[str, object]) -> list[str]:
    return [escape_control(f"{name + ':':13}{value}") for name, value in facts.items() if value]


def kernel_lines(report: Report) -> str:
    log = report.evidence.host.kernel_log
    if isinstance(log, Unavailable):
        return f"The kernel log was not read: {escape_control(log.why)}.\n"
    lines = [f"The kernel's lines about the GPUs and the node, before {report.time}."]
    for line in sorted(log, key=lambda line: -line.age):
        when = "during the check" if line.age < 0 else f"{duration_text(line.age)} before"
        lines.append(f"[{'pasted' if line.quote else when}] {line.text}")
    return "".join(f"{escape_control(line)}\n" for line in lines)


def past(report: Report) -> str | None:
    if (history := got(report.evidence.history)) is None:
        return None
    gpus = [
        KnownGpu(gpu.uuid, report.host, gpu.pci, gpu.index, gpu.name, gpu.serial)
        for gpu in report.gpus
        if gpu.uuid
    ]
    earlier = report.evidence.earlier_tests
    return render_history(Kept(gpus, history.episodes, earlier.gpus if earlier else []))
