"""make docs: write the pages that come from the code."""

import json
import textwrap
from pathlib import Path

from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.report.schema import report_schema


def fault_reference() -> str:
    lines = [
        "# Faults",
        "",
        "<!-- Generated from the rules by `make docs`. -->",
        "",
        "Fault ids are permanent. `gpudoctor faults ID` prints the same text. The severity is the",
        "usual one; a finding carries its own.",
        "",
        "| Id | Severity | Meaning |",
        "|---|---|---|",
        *(f"| [`{id}`](#{id}) | {rule.severity} | {rule.title} |" for id, rule in RULES.items()),
    ]
    for rule in RULES.values():
        lines += ["", f"## {rule.id}", "", rule.title, ""]
        for heading, body in rule.sections.items():
            item = f"- **{heading}:** {body}"
            lines += textwrap.wrap(item, 100, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent
    return {
        folder / "faults.md": fault_reference(),
        folder / "report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
