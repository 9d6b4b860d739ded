"""JUnit XML: a case for each device and check, each finding, and each essential gap."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import NO_ERROR, Finding, Report
from gpudoctor.report import fleet, untested
from gpudoctor.report.wording import devices, next_step, title
from gpudoctor.text.terminal import escape_control

_ELEMENTS = {"failed": "failure", "unknown": "error", "skipped": "skipped"}
_NODE_ELEMENTS = {"unhealthy": "failure", "unknown": "error", "untested": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Suite:
    def __init__(self, host: str, **facts: str) -> None:
        self._names: Counter[str] = Counter()
        self._host = escape_control(host)
        self.element = Element("testsuite", name=f"gpudoctor on {self._host}", hostname=self._host)
        self.element.attrib |= {name: escape_control(value) for name, value in facts.items()}

    def case(self, name: str, result: str | None, message: str, lines: Iterable[str] = ()) -> None:
        name = escape_control(name)
        self._names[name] += 1  # GitLab drops a case whose name it has seen
        name += f" #{self._names[name]}" if self._names[name] > 1 else ""
        case = SubElement(self.element, "testcase", classname=f"gpudoctor.{self._host}", name=name)
        text = "\n".join(map(escape_control, filter(None, lines))) or None
        if result:
            SubElement(case, result, message=escape_control(message)).text = text
        elif text:
            SubElement(case, "system-out").text = text

    def finding(self, finding: Finding, strict: bool) -> None:
        fails = finding.is_error or (
            strict and finding.severity == "warning" and not finding.ignored
        )
        advice, commands = next_step(finding)
        weight = f"{finding.severity}, {finding.confidence}: {finding.summary}"
        lines = [weight, *finding.seen, advice, *commands]
        self.case(f"finding {finding.key}", "failure" if fails else None, finding.summary, lines)


def render(report: Report) -> str:
    seconds = f"{report.evidence.seconds:.3f}"
    suite = Suite(title(report), timestamp=report.time.removesuffix("Z"), time=seconds)
    for label, _, device in devices(report):
        for check, outcome in device.checks.items():
            excused = outcome == "failed" and device.verdict in NO_ERROR
            excused &= report.verdict != "unhealthy"
            result = "skipped" if excused else _ELEMENTS.get(outcome)
            suite.case(f"{label} {check}", result, "failed, but ignored" if excused else outcome)
    for finding in report.findings:
        suite.finding(finding, report.evidence.request.strict)
    for gap in report.not_checked:
        if gap.essential:
            suite.case(f"not checked: {gap.what}", "error", gap.why)
    if any(gpu.untested for gpu in report.gpus):
        result = "error" if report.exit_code == 3 else "skipped"
        suite.case("untested", result, untested.notice(report))
    return document([suite])


def document(suites: list[Suite]) -> str:
    root = Element("testsuites", name="gpudoctor")
    root.extend(suite.element for suite in suites)
    for element in (*root, root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def render_fleet(report: FleetReport) -> str:
    suite = Suite("fleet", timestamp=report.time.removesuffix("Z"))
    for node in report.nodes:
        result = _NODE_ELEMENTS.get(node.verdict)
        faults = [f"{found.key}: {found.summary}" for found in node.findings]
        suite.case(f"node {node.host}", result, node.reason or next(iter(faults), ""), faults)
    for found in report.findings:
        name = " ".join(filter(None, (found.id, found.hosts, found.subject)))
        suite.finding(replace(found, key=name), strict=False)
    if remarks := fleet.remarks(report):
        suite.case("remarks", None, "", remarks)
    return document([suite])
