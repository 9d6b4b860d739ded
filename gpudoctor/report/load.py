"""The evidence in a saved report."""

import json
from typing import Any

from gpudoctor.model.codec import ShapeError, decode
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.report import SCHEMA_VERSION

LARGEST_REPORT = 64 << 20


# How a report without `in_driver` shows that a call was the driver's.
_DRIVER_CALLS = ("nvml", "cu", "dlopen libcuda", "open /dev/nvidia", "read /proc/driver/nvidia")


def parse_report(text: str) -> Evidence:
    document = _parse_json(text)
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
    _add_missing_codes(evidence, document["evidence"])
    return evidence


def _parse_json(text: str) -> dict[str, Any]:
    try:
        document = json.JSONDecoder().raw_decode(text.lstrip())[0]
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.strip()) or error.msg.startswith("Unterminated")
        why = "it is cut short" if cut else f"it is not valid JSON ({error.msg})"
        raise UsageError(f"the report is damaged: {why} at its line {error.lineno}") from None
    except (RecursionError, ValueError):
        raise UsageError("the report is damaged: it is nested or numbered beyond reason") from None
    return document if isinstance(document, dict) else {}


def _add_missing_codes(evidence: Evidence, saved: dict[str, Any]) -> None:
    """Earlier releases saved these only as words."""
    for stall, its in zip(evidence.stalls, saved.get("stalls", []), strict=True):
        if "in_driver" not in its:
            stall.in_driver = stall.call.startswith(_DRIVER_CALLS)
    if evidence.nccl and "unfinished" not in saved["nccl"]:
        evidence.nccl.unfinished = evidence.nccl.not_run == "it did not finish"
