"""Markdown, for a CI job's summary."""

import re
from collections.abc import Iterable

from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import Finding, Report
from gpudoctor.report import fleet, jobs, untested, watched
from gpudoctor.report.wording import devices, next_step, notes, subject, title, verdict_words
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import count_text, duration_text, size_text

# Markup anywhere; what would make a link or an emoji; and what would open a block.
_SPECIAL = re.compile(
    r"[\\`*_\[\]<>|&~#$@]|:(?=[/a-z+-]|\d\w{2,}:)|(?<=www)\."
    r"|^[-+=]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= |$)"
)


def escape(text: object) -> str:
    return _SPECIAL.sub(r"\\\g<0>", escape_control(text).strip())


def table(headers: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *(list(map(escape, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def finding_blocks(finding: Finding, about: str) -> list[str]:
    remarks = ", ".join([finding.severity, *notes(finding)])
    heading = f"{finding.id} ({remarks})" + (f": {about}" if about else "")
    advice, commands = next_step(finding)
    blocks = [f"### {escape(heading)}", escape(finding.summary)]
    blocks.append("\n".join(f"- {escape(line)}" for line in finding.seen))
    if advice or commands:
        blocks.append(f"**Next:** {escape(advice)}".rstrip())
    blocks.append("\n".join(f"    {escape_control(command)}" for command in commands))
    return list(filter(None, blocks))


def render(report: Report) -> str:
    blocks = [f"## {escape(title(report))}: {verdict_words(report)}"]
    blocks.append(escape(f"gpudoctor {report.version}, {report.level} level, {report.time}."))
    blocks += map(escape, untested.sentences(report))
    skipped = {name for one in untested.untested(report) for name in (one.label, one.gpu.label)}
    rows = [
        (
            label,
            device.name or "?",
            ", ".join(name for name, outcome in device.checks.items() if outcome == "passed"),
            size_text(device.verified_bytes) if device.verified_bytes else "none",
            "untested" if device.verdict == "healthy" and label in skipped else device.verdict,
        )
        for label, _, device in devices(report)
    ]
    if report.jobs:
        blocks += [table(*jobs.table(report)), *map(escape, jobs.sentences(report))]
    elif rows and not report.evidence.request.jobs:
        blocks.append(table(["Device", "Name", "Passed", "Memory verified", "Verdict"], rows))
    if report.watch:
        blocks.append(f"Watched for {duration_text(report.watch.seconds)}.")
        blocks += [table(*one) for one in watched.tables(report.watch)]
        blocks += map(escape, watched.sentences(report.watch) + watched.largest_lines(report.watch))
    for finding in report.findings:
        blocks += finding_blocks(finding, subject(finding, report))
    if gaps := "; ".join(str(gap) for gap in report.not_checked):
        blocks.append(f"**Not checked:** {escape(gaps)}.")
    return "\n\n".join(blocks) + "\n"


def render_fleet(report: FleetReport) -> str:
    blocks = [
        f"## {count_text(len(report.nodes), 'node')}: {fleet.verdict_words(report)}",
        fleet.census(report),
    ]
    for found in report.findings:
        blocks += finding_blocks(found, fleet.about(found))
    lists = (("Healthy", report.healthy), ("Exclude", report.exclude))
    remarks = [*fleet.remarks(report), *(f"{label}: {hosts}" for label, hosts in lists if hosts)]
    blocks.append("\n".join(f"- {escape(remark)}" for remark in remarks))
    return "\n\n".join(filter(None, blocks)) + "\n"
