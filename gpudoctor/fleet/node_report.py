"""What a node said, which is untrusted, may be of any version, and may be no report at all."""

import json
import re
from typing import Any, get_args

from gpudoctor.catalog.figures import FIGURES
from gpudoctor.model.fleet import Node, NodeGpu
from gpudoctor.model.report import (
    NO_ERROR,
    Action,
    Confidence,
    Facts,
    Finding,
    GpuRef,
    Severity,
    Verdict,
    machine_verdict,
    worst,
)
from gpudoctor.text.decoding import decode_text

LARGEST_ANSWER = 8 << 20
_MOST_FINDINGS, _MOST_LINES, _LONGEST_TEXT = 64, 8, 500
_MOST_FACTS, _MOST_RANKS, _MOST_GPUS = 16, 4096, 64
_OPENING = re.compile(r'\{\s*"')
_MOST_TRIES = 32  # a banner may hold braces, or JSON of its own


def find_document(data: bytes) -> dict[str, Any] | None:
    text, position = "".join(decode_text([data])), 0
    for _ in range(_MOST_TRIES):
        if (opening := _OPENING.search(text, position)) is None:
            break
        try:
            document, position = json.JSONDecoder().raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position = opening.end()
            continue
        if "schema_version" in document and "verdict" in document:
            return dict(document)
    return None


def host_name(name: object) -> str:
    """Safe in a node set and on a command line."""
    return re.sub(r"[^A-Za-z0-9._-]|^[.-]", "_", str(name))[:253] or "_"


def parse_node(document: dict[str, Any], host: str | None = None) -> Node:
    """From a check's report, or from a node of a saved fleet report. Only the contract is read."""
    gpus, listed = _objects(document.get("gpus")), _objects(document.get("findings"))
    listed.sort(key=lambda found: found.get("severity") != "error")
    findings = list(map(_finding, listed[:_MOST_FINDINGS]))
    gaps = (gap for gap in _objects(document.get("not_checked")) if gap.get("essential"))
    node = Node(
        host=host or host_name(document.get("host")),
        verdict=_one_of(document.get("verdict"), Verdict, "unknown"),
        time=_text(document.get("time")),
        version=_text(document.get("version")),
        level=_text(document.get("level")),
        findings=findings,
        reason=next(
            (_text(f"{gap.get('what')}: {gap.get('why')}") for gap in gaps),
            _text(document.get("reason")),
        ),
        gpu_name=_alike(gpus, "name") or _text(document.get("gpu_name")),
        gpu_count=len(gpus) or _whole(document.get("gpu_count")) or 0,
        driver=_text(document.get("driver") or _dig(document, "evidence", "driver", "version")),
        vbios=_alike(gpus, "vbios") or _text(document.get("vbios")),
        memory_rate=_slowest(document, gpus),
        figures=_worst_figures([*gpus, document]),
        untested=sum(map(_was_not_tested, gpus)) or _whole(document.get("untested")) or 0,
        gpus=list(map(_gpu, gpus[:_MOST_GPUS])),
    )
    # A node's own verdict is accepted only if its findings show nothing worse.
    if node.verdict in NO_ERROR and (
        node.gpu_count == 0 or _dig(document, "evidence", "text", "alone")
    ):
        node.verdict, node.reason = "unknown", "its report covers no live GPU"
    untested = node.untested > 0 and node.level not in (None, "passive")
    node.verdict = worst(node.verdict, machine_verdict(findings, untested))
    node.reason = (
        (node.reason or "its report gives no verdict") if node.verdict == "unknown" else None
    )
    return node


def _gpu(gpu: dict[str, Any]) -> NodeGpu:
    figures = {name: float(f"{value:.5g}") for name, value in _worst_figures([gpu]).items()}
    uuid, serial = _text(gpu.get("uuid")), _text(gpu.get("serial"))
    verdict = _one_of(gpu.get("verdict"), Verdict, "unknown")
    return NodeGpu(_whole(gpu.get("index")), uuid, serial, verdict, figures)


def _finding(found: dict[str, Any]) -> Finding:
    gpus = [
        GpuRef(
            _whole(gpu.get("index")), *(_text(gpu.get(key)) for key in ("uuid", "pci", "mig_uuid"))
        )
        for gpu in _objects(found.get("gpus"))[:_MOST_GPUS]
    ]
    return Finding(
        key=_text(found.get("key")) or "",
        id=host_name(found.get("id"))[:64],
        severity=_one_of(found.get("severity"), Severity, "warning"),
        confidence=_one_of(found.get("confidence"), Confidence, "possible"),
        gpus=gpus,
        summary=_text(found.get("summary")) or "",
        seen=_lines(found.get("seen")),
        action=_one_of(found.get("action"), Action, "none"),
        advice=_text(found.get("advice")) or "",
        commands=_lines(found.get("commands")),
        caused_by=_text(found.get("caused_by")),
        ignored=found.get("ignored") is True,
        facts=_facts(found.get("facts")),
        ranks=_ranks(found),
        subject=_text(found.get("subject")),
        of_the_job=found.get("of_the_job") is True,
        standing=found.get("standing") is True,
    )


def _facts(value: object) -> Facts:
    facts: Facts = {}
    if not isinstance(value, dict):
        return facts
    for name, fact in list(value.items())[:_MOST_FACTS]:
        if isinstance(fact, str) or (type(fact) in (int, float) and abs(fact) < 1e18):
            facts[name[:64]] = fact[:_LONGEST_TEXT] if isinstance(fact, str) else fact
    return facts


def _ranks(found: dict[str, Any]) -> list[int]:
    if isinstance(ranks := found.get("ranks"), list):
        return [rank for rank in map(_whole, ranks[:_MOST_RANKS]) if rank is not None]
    # Before there was a list, the first rank stood in the key.
    first = re.fullmatch(r"[a-z-]+/rank(\d{1,6})", str(found.get("key")), re.A)
    return [int(first[1])] if first else []


def _was_not_tested(gpu: dict[str, Any]) -> bool:
    devices = _objects(gpu.get("mig")) or [gpu]
    looked_at = any(_dig(device, "checks", "memory") == "skipped" for device in devices)
    return looked_at or gpu.get("untested") is True


def _slowest(document: dict[str, Any], gpus: list[dict[str, Any]]) -> float | None:
    rates = [_dig(gpu, "figures", "memory_rate") for gpu in gpus] + [document.get("memory_rate")]
    if not any(rates):  # the quick level's sweep has a rate too
        tests = (gpu.get("test") for gpu in _objects(_dig(document, "evidence", "gpus")))
        rates = [
            _dig(test, "memory", "read_rate") for test in tests if _dig(test, "plan") == "sweep"
        ]
    return min(
        (rate for rate in rates if type(rate) in (int, float) and 0 < rate < 1e18), default=None
    )


def _worst_figures(holders: list[dict[str, Any]]) -> dict[str, float]:
    worst = {}
    for name, figure in FIGURES.items():
        values = (_dig(holder, "figures", name) for holder in holders)
        if known := [value for value in values if type(value) in (int, float) and 0 < value < 1e18]:
            worst[name] = min(known) if figure.margin else max(known)
    return worst


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _objects(value: object) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _text(value: object) -> str | None:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else None


def _whole(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 16 else None


def _lines(value: object) -> list[str]:
    return list(filter(None, map(_text, value[:_MOST_LINES]))) if isinstance(value, list) else []


def _one_of(value: object, kind: Any, otherwise: str) -> Any:
    return value if value in get_args(kind) else otherwise


def _alike(gpus: list[dict[str, Any]], key: str) -> str | None:
    return _text(", ".join(sorted({text for gpu in gpus if (text := _text(gpu.get(key)))}))) or None
