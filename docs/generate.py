"""make docs: write the pages that come from the code."""

import json
import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from gpudoctor.diagnosis.subjects import RULES, SUBJECTS
from gpudoctor.model.codec import fields_of, is_required
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import SCHEMA_VERSION, Report

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def fault_reference() -> str:
    lines = [
        "# Faults",
        "",
        "<!-- Generated from the rules by `make docs`. -->",
        "",
        "A report has named a fault, and you want to know more. `gpudoctor faults ghost-memory`",
        "prints that fault's section of this page, and `gpudoctor faults 79` finds an Xid's. Fault",
        "ids are permanent. The severity is the usual one, and a finding carries its own.",
        "",
        "| About | Faults |",
        "|---|---|",
    ]
    for subject in SUBJECTS:
        links = ", ".join(f"[`{rule.id}`](#{rule.id})" for rule in subject.rules)
        lines.append(f"| {subject.title} | {links} |")
    for rule in RULES.values():
        lines += ["", f"## {rule.id}", "", f"{rule.title} ({rule.severity})", ""]
        for heading, body in rule.sections.items():
            item = f"- **{heading}:** {body}"
            lines += textwrap.wrap(item, 100, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(lines) + "\n"


def report_schema() -> dict[str, Any]:
    """It is derived from the model, so that the two cannot differ."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"gpudoctor report, format version {SCHEMA_VERSION}",
        **_schema(Report),
    }


def _schema(kind: Any) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Evidence:
        return {"type": "object", "description": "For `gpudoctor explain`; its keys may change."}
    if origin in (Union, UnionType):
        if not set(arguments) <= set(_SCALARS):
            return {"anyOf": list(map(_schema, arguments))}
        return {"type": [_SCALARS[member] for member in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    fields = fields_of(kind)
    return {
        "type": "object",
        "properties": {name: _schema(item.type) for name, item in fields.items()},
        "required": [name for name, item in fields.items() if is_required(item)],
    }


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent
    return {
        folder / "faults.md": fault_reference(),
        folder / "report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
