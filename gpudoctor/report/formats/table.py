"""The report for people: a row a GPU, the findings, and what was not checked."""

import shlex
from collections import defaultdict
from dataclasses import replace
from itertools import chain, groupby
from typing import TYPE_CHECKING

import click

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.model.gpu import Device
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, GpuReport, MigReport, Report
from gpudoctor.model.watch import Watched
from gpudoctor.report import jobs, untested, watched
from gpudoctor.report.figures import figure_tables, passes
from gpudoctor.report.wording import next_step, notes, subject, title, verdict_words
from gpudoctor.text.terminal import WIDTH, columns, escape_control, paragraphs, wrap, wrap_each
from gpudoctor.text.units import GIB, count_text, cuda_version_text, duration_text, size_text

if TYPE_CHECKING:
    from gpudoctor.model.fleet import FleetReport

_COLOURS = {
    **dict.fromkeys(("unhealthy", "error"), "red"),
    **dict.fromkeys(("degraded", "unknown", "warning"), "yellow"),
    "healthy": "green",
    **dict.fromkeys(("info", "untested"), "cyan"),
}
_LABELS = {"error": "ERROR", "warning": "WARN", "info": "INFO"}
_MARGIN = " " * 7
_WIDEST_TEST, _SPLITS_AFTER_A_FAILURE = 32, 2


def render_table(report: Report, colour: bool = False) -> str:
    return render(report) if colour else click.unstyle(render(report))


def render(report: Report) -> str:
    blocks = [_headline(report)]
    if report.watch:
        blocks += _watched(report, report.watch)
    elif report.evidence.request.jobs:
        blocks += [*_jobs(report), *finding_blocks(report)]
    elif report.evidence.only_text:
        blocks += finding_blocks(report)
    else:
        blocks += [_gpu_table(report), *finding_blocks(report)]
        blocks += [*figure_tables(report), passes(report)]
    return paragraphs([*blocks, _healing(report), _set_aside(report), _not_checked(report)])


def _healing(report: Report) -> list[str]:
    healing = report.evidence.host.healing
    is_cited = any(found.id == "uvm-bad-state" for found in report.findings)
    return wrap(healing.sentence, rest="  ") if healing and not is_cited else []


def _jobs(report: Report) -> list[list[str]]:
    headers, rows = jobs.table(report)
    return [columns(rows, headers) if rows else [], wrap_each(jobs.sentences(report))]


def _watched(report: Report, figures: Watched) -> list[list[str]]:
    sentences, tables = watched.sentences(figures), watched.tables(figures)
    failure = next((one for one in report.findings if one.id == "job-failed"), None)
    if failure and any(one.is_error for one in report.findings):
        return _explained_failure(report, figures, failure)
    blocks = [*finding_blocks(report), wrap_each(sentences), *map(_numbers, tables)]
    blocks.append(wrap_each(watched.largest_lines(figures)))
    return [*blocks, _gpu_table(report)] if report.evidence.request.active else blocks


def _explained_failure(report: Report, figures: Watched, failure: Finding) -> list[list[str]]:
    """The answer and little else, so that it fits on one screen."""
    weighty = [one for one in report.findings if one.severity != "info"]
    exit_code, *others = watched.sentences(figures)
    whose = [exit_code, failure.summary, *(failure.seen if figures.blame != "job" else [])]
    blocks = [
        *finding_blocks(replace(report, findings=weighty)),
        wrap_each([" ".join(whose), *others]),
    ]
    if (split := watched.split_table(figures, _SPLITS_AFTER_A_FAILURE))[1]:
        blocks.append(_numbers(split))
    else:
        blocks += map(_numbers, watched.tables(figures)[:1])
    is_faulty = any(gpu.verdict in ("unhealthy", "unknown") for gpu in report.gpus)
    return [*blocks, _gpu_table(report)] if is_faulty else blocks


def _numbers(table: watched.Table) -> list[str]:
    """The headers go in as a row, since tabulate would pad them."""
    headers, rows = table
    return columns([headers, *rows], [], colalign=["left", *["right"] * (len(headers) - 1)])


def finding_blocks(report: Report) -> list[list[str]]:
    """Guesses at the meaning of one line are shown as one."""

    def kinship(finding: Finding) -> object:
        is_guess = finding.seen and finding.confidence == "possible"
        return (finding.seen, finding.commands) if is_guess else finding.key

    blocks = []
    for _, group in groupby(report.findings, kinship):
        first, *others = kin = list(group)
        about = subject(first, report)
        if others:
            heading, *rest = render_finding(replace(first, id="one of these", summary=""), about)
            guesses = (wrap(f"{guess.id}: {guess.summary}", f"{_MARGIN}- ") for guess in kin)
            blocks.append([heading, *chain.from_iterable(guesses), *rest])
        else:
            blocks.append(render_finding(first, about))
    return blocks


def _set_aside(report: Report) -> list[str]:
    if not (text := report.evidence.text):
        return []
    known = ((CATALOG[one.kind].harmless, one) for one in text.messages if one.kind in CATALOG)
    return wrap_each(f"Harmless: {why}. {message}" for why, message in known if why)


def paint(word: str, meaning: str) -> str:
    return click.style(word, fg=_COLOURS[meaning], bold=True)


def _headline(report: Report) -> list[str]:
    evidence = report.evidence
    facts = [f"{report.level} check in {duration_text(evidence.seconds)}"]
    word = verdict_words(report)
    if evidence.request.jobs:
        facts = [jobs.headline(report), f"looked for {duration_text(evidence.seconds)}"]
    elif report.watch:
        facts = [f"watched for {duration_text(report.watch.seconds)}"]
    elif evidence.text and evidence.text.alone:
        counts = {"line": evidence.text.lines, "dump": evidence.text.dumps}
        read = [count_text(count, what) for what, count in counts.items() if count]
        facts = [f"{' and '.join(read) or '0 lines'} read"]
        if evidence.gpus:
            facts.append(count_text(len(evidence.gpus), "GPU"))
    if version := got(evidence.driver.version):
        facts.append(f"driver {version}")
    if cuda := got(evidence.driver.cuda_version):
        facts.append(f"CUDA {cuda_version_text(cuda)}")
    remarks = wrap_each(untested.sentences(report))
    meaning = "untested" if remarks and report.verdict == "healthy" else report.verdict
    if report.watch and not evidence.request.active:
        remarks = []  # nobody asked for a test, and the verdict's words say that there was none
    verdict = f"{escape_control(title(report))}: {paint(word, meaning)}"
    details = f"({escape_control(', '.join(facts))})"
    fits = len(click.unstyle(verdict)) + len(details) < WIDTH
    return [f"{verdict} {details}", *remarks] if fits else [verdict, details, *remarks]


def _gpu_table(report: Report) -> list[str]:
    if not report.gpus:
        return []
    rows, skipped = [], {target.device: why for target, why in untested.untested(report).items()}
    for entry, gpu in zip(report.gpus, report.evidence.numbered_gpus, strict=True):
        name = (gpu.name or "?").removeprefix("NVIDIA ")
        rows.append(_row(str(gpu.index), name, gpu, entry, skipped.get(gpu)))
        if gpu.partitioned:
            rows[-1][2:4] = ["", "MIG mode"]
            if entry.verdict == "healthy" and skipped.keys() & gpu.mig:
                rows[-1][4] = "untested"
        for part, instance in zip(entry.mig, gpu.mig, strict=False):
            profile = (instance.name or "").rpartition("MIG ")[2]
            rows.append(
                _row("", f"MIG {instance.slot}: {profile}", instance, part, skipped.get(instance))
            )
    return _aligned(["GPU", "Name", "Used GiB", "Test", "Verdict"], rows)


def _aligned(headers: list[str], rows: list[list[str]]) -> list[str]:
    """Laid out as `columns` would, whose import of tabulate is an eighth of a passive check."""
    rows = [list(map(escape_control, row)) for row in rows]
    widths = [max(len(headers[n]) + 2, *(len(row[n]) for row in rows)) for n in range(4)]
    # The name gives way if the row would be too wide.
    room = max(12, WIDTH - sum(widths[n] + 2 for n in (0, 2, 3)) - len("  unhealthy"))
    for row in rows:
        row[1] = row[1] if len(row[1]) <= room else f"{row[1][: room - 3]}..."
        row[4] = paint(row[4], row[4])
    widths[1] = min(widths[1], room)
    return ["  ".join(map(str.ljust, row, [*widths, 0])) for row in (headers, *rows)]


def _row(
    index: str,
    name: str,
    device: Device,
    entry: GpuReport | MigReport,
    skipped: untested.Untested | None,
) -> list[str]:
    memory = got(device.memory)
    used = f"{memory.used / GIB:.1f} / {memory.total / GIB:.1f}" if memory else "?"
    test, verdict = _test_summary(device, entry), str(entry.verdict)
    if skipped and not skipped.partly:
        verdict = "untested" if verdict == "healthy" else verdict
        hint = f"{test} ({skipped.option})"
        test = hint if skipped.option and len(hint) <= _WIDEST_TEST else test
    return [index, escape_control(name), used, test, verdict]


def _test_summary(device: Device, entry: GpuReport | MigReport) -> str:
    failed = [name for name, outcome in entry.checks.items() if outcome == "failed"]
    # NCCL or torch can fail on a GPU that is not to blame, and its row should not say otherwise.
    if failed and (entry.verdict == "unhealthy" or not entry.verified_bytes):
        return f"{failed[0]} failed" if len(failed) == 1 or "nvml" in failed else "failed"
    if entry.verified_bytes:
        return f"{size_text(entry.verified_bytes)} verified"
    if "unknown" in entry.checks.values():
        return "did not finish"
    return f"not run: {device.test.why.partition(',')[0]}" if device.test.why else "looked at only"


def render_finding(finding: Finding, about: str) -> list[str]:
    label, remarks = _LABELS[finding.severity], ", ".join(notes(finding))
    heading = f"{finding.id}  {about}".rstrip()
    lines = wrap(f"{heading}  [{remarks}]" if remarks else heading, _MARGIN)
    lines[0] = paint(label, finding.severity) + lines[0][len(label) :]
    lines += wrap(finding.summary, _MARGIN)
    advice, commands = next_step(finding)
    # Commands are never wrapped: they are there to be copied.
    steps = wrap(advice, _MARGIN * 2) + [
        _MARGIN * 2 + escape_control(command) for command in commands
    ]
    seen = [line for text in finding.seen for line in wrap(text, _MARGIN * 2)]
    for heading, body in (("Seen:", seen), ("Next:", steps)):
        if body:
            lines += [f"{_MARGIN}{heading}  {body[0].lstrip()}", *body[1:]]
    return lines


def _not_checked(report: Report) -> list[str]:
    by_reason = defaultdict(list)
    for gap in report.not_checked:
        if not gap.is_obvious:
            by_reason[gap.why].append(gap.what)
    groups = (f"{', '.join(whats)} ({why})" for why, whats in by_reason.items())
    return wrap(f"Not checked: {'; '.join(groups)}.", rest="  ") if by_reason else []


def render_fleet(report: "FleetReport") -> str:
    from gpudoctor.report import fleet  # a check need not wait for this import

    nodes = count_text(len(report.nodes), "node")
    blocks = [
        [f"{nodes}: {paint(fleet.verdict_words(report), report.verdict)} ({fleet.census(report)})"]
    ]
    blocks += [render_finding(found, fleet.about(found)) for found in report.findings]
    blocks.append(wrap_each(fleet.remarks(report)))
    lists = (("Healthy: ", report.healthy), ("Exclude: sbatch --exclude=", report.exclude))
    blocks.append(
        [f"{label}{shlex.quote(escape_control(hosts))}" for label, hosts in lists if hosts]
    )
    return paragraphs(blocks)
