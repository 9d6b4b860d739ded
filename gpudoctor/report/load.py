"""The evidence in a saved report."""

import json
import re
from typing import Any

from gpudoctor.model.codec import ShapeError, decode
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import SCHEMA_VERSION

LARGEST_REPORT = 64 << 20


def looks_like_a_report(beginning: bytes) -> bool:
    """A job's own JSON may have a schema_version too."""
    versioned = beginning.count(b'"schema_version"')
    ours = b'"collected_by"' in beginning or (versioned and b'"verdict"' in beginning)
    only = versioned == 1 and re.match(rb'\W{0,9}"schema_version"[^\n]*(?:\Z|\n(?!\{))', beginning)
    return bool(ours or only)


def parse_report(data: bytes) -> Evidence:
    document = _find_document(data.decode(json.detect_encoding(data), errors="replace"))
    if "schema_version" not in document:
        raise UsageError("it is JSON, but not a gpudoctor report: it has no schema_version")
    try:
        version = decode(int, document["schema_version"], "schema_version")
        if version > SCHEMA_VERSION:
            raise UsageError(
                f"it has format version {version}, from a newer gpudoctor; this one reads up to "
                f"version {SCHEMA_VERSION}. Upgrade gpudoctor to read it"
            )
        if version < 1:
            raise ShapeError(f"there is no format version {version}")
        if "nodes" in document:
            raise UsageError("it is a report on many nodes, which `gpudoctor fleet` opens")
        if not document.get("evidence"):
            raise ShapeError("its evidence is missing, so there is nothing to diagnose")
        evidence: Evidence = decode(Evidence, document["evidence"], "evidence")
    except ShapeError as error:
        raise UsageError(f"the report is damaged: {error}") from None
    return evidence


def _find_document(text: str) -> dict[str, Any]:
    """Look past what surrounds a pasted report: a login banner, a prompt, a code fence."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").lstrip("\ufeff")
    if not text.strip():
        raise UsageError("it is empty")
    opening = re.compile(r"^[ \t]*(\{)\s*(?:\"|\}|\Z)", re.M)
    start = opening.search(text)
    if start is None:
        if '"schema_version"' in text or '"evidence"' in text:
            raise UsageError("the report is damaged: it does not begin with '{' on a line")
        raise UsageError("it is not a saved report")
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start(1))
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        why = "it is cut short" if cut else f"it is not valid JSON ({error.msg})"
        raise UsageError(f"the report is damaged: {why} at line {error.lineno}") from None
    except (RecursionError, ValueError):
        raise UsageError("the report is damaged: it is nested or numbered beyond reason") from None
    if "schema_version" in document and '"schema_version"' in text[end:]:
        raise UsageError("it holds more than one report; give one at a time")
    return dict(document)
