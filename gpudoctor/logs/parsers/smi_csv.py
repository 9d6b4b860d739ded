"""`nvidia-smi --query-gpu` and `--query-remapped-rows`, with their header or their command."""

import re

from gpudoctor.logs.gpu_records import GpuRecord, GpuRecords
from gpudoctor.text.chunk import LogChunk

PHRASES = (
    "memory.used [MiB]",
    "nvidia-smi --query",
    "ecc.errors.uncorrected",
    "remapped_rows.",
)
_REASONS = {
    "gpu_idle": "idle",
    "active": "clock_bits",
    "hw_slowdown": "hw_slowdown",
    "hw_thermal_slowdown": "hw_thermal",
    "sw_thermal_slowdown": "sw_thermal",
    "hw_power_brake_slowdown": "power_brake",
}
_FIELDS = {
    "index": "index",
    **dict.fromkeys(("name", "gpu_name"), "name"),
    **dict.fromkeys(("uuid", "gpu_uuid"), "uuid"),
    **dict.fromkeys(("pci.bus_id", "gpu_bus_id"), "pci"),
    **{f"memory.{part}": part for part in ("total", "used", "free", "reserved")},
    "display_active": "display",
    "utilization.gpu": "utilisation",
    "temperature.gpu": "temperature",
    "compute_mode": "compute_mode",
    "mig.mode.current": "mig",
    "mig.mode.pending": "mig_pending",
    **{
        f"ecc.errors.uncorrected.volatile.{part}": "uncorrected"
        for part in ("total", "dram", "sram")
    },
    "retired_pages.pending": "pages_pending",
    "remapped_rows.pending": "rows_pending",
    "remapped_rows.failure": "rows_failed",
    "gpu_recovery_action": "recovery",
    "reset_status.reset_required": "reset",
    "pcie.link.gen.current": "generation",
    "pcie.link.gen.max": "max_generation",
    "pcie.link.width.current": "width",
    "pcie.link.width.max": "max_width",
    "fabric.state": "fabric_state",
    "fabric.status": "fabric_status",
    **{
        f"clocks_{era}_reasons.{field}": name
        for era in ("event", "throttle")
        for field, name in _REASONS.items()
    },
}
_SIGNS = (
    *("memory.", "ecc.errors", "remappedrows.", "reasons.", "pcie.link", "mig.mode", "querygpu"),
    *("retiredpages.", "utilization.gpu", "pci.busid", "index,name", "fabric.state"),
)
_HEADER = re.compile(r"[a-z_.]+(?:\[\w{1,4}\]|\[%\])?(?:,[a-z_.]+(?:\[\w{1,4}\]|\[%\])?)*,?")
_COMMAND = re.compile(r"--query-(?:gpu|remapped-rows)=([\w.,]+?)--format=\S*noheader")


def read_csv(chunk: LogChunk, records: GpuRecords) -> None:
    starts = [row for rows in chunk.rows_near(_SIGNS, reach=1) for row in rows]
    lines, row = list(map(_plain, chunk.lines)) if starts else [], 0
    for start in filter(chunk.owns, starts):
        if start < row:
            continue
        fields, row = _header(lines, start)
        number = 0
        while fields and (cells := _cells(lines, row, len(fields))):
            record, quote = GpuRecord(), chunk.quote(row, cells[1] - 1)
            spaced = " ".join(chunk.lines[row : cells[1]]).split(",")
            spaced = spaced if len(spaced) == len(fields) else cells[0]
            for field, cell, words in zip(fields, cells[0], spaced, strict=True):
                if "GPUislost" in cell or "requiresreset" in cell:
                    record.set("lost" if "lost" in cell else "reset", "Yes", quote)
                elif name := _FIELDS.get(field):
                    record.set(name, words if name == "name" else cell, quote)
            if not record.values.keys() & {"index", "uuid", "pci"}:
                record.set("row", str(number), quote)
            records.merge(record)
            row, number = cells[1], number + 1


def _plain(line: str) -> str:
    """As nvidia-smi wrote it, less the spaces, if a spreadsheet has saved it since."""
    return "".join(line.strip().replace("\t", ",").replace(";", ",").replace('"', "").split())


def _header(lines: list[str], row: int) -> tuple[list[str], int]:
    """The fields if a header begins here, and the row after it."""
    if "--query-" in lines[row] and (command := _COMMAND.search("".join(lines[row : row + 8]))):
        while "noheader" not in "".join(lines[max(0, row - 1) : row + 1]):
            row += 1
        return command[1].split(","), row + 1
    end = row
    while end < min(len(lines), row + 16) and re.fullmatch(r"[a-zA-Z_.,%\[\]]{0,2000}", lines[end]):
        end += 1
    for last in range(end, row, -1):
        if "." in (text := "".join(lines[row:last]).lower()) and _HEADER.fullmatch(text):
            fields = [cell.partition("[")[0] for cell in text.split(",")]
            if sum(field in _FIELDS for field in fields) >= min(2, len(fields)):
                return fields, last
    return [], row + 1


def _cells(lines: list[str], row: int, count: int) -> tuple[list[str], int] | None:
    text, end = "", row
    while end < min(len(lines), row + 16) and (not text or text.count(",") < count - 1):
        text, end = text + lines[end], end + 1
        if count > 1 and text and "," not in text:
            return None
    # A wrap may have left the end of the last cell on a line of its own.
    rest = lines[end] if end < len(lines) else ""
    if count > 1 and re.fullmatch(r"[\w%/\]]{1,12}", rest):
        text, end = text + rest, end + 1
    cells = text.split(",")
    plausible = count > 1 or re.fullmatch(r"\d+(?:MiB|%)?|(?:Not)?Active|Yes|No", text)
    return (cells, end) if text and len(cells) == count and plausible else None
