"""nvidia-smi's CSV, with its header or its command: of GPUs, remapped rows or processes."""

import csv
import re
from itertools import compress

from gpudoctor.logs.gpu_records import GpuRecord, GpuRecords, make_client, whole_number
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote
from gpudoctor.text.signs import Mark, shapes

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
        for part in ("total", "dram", "sram", "device_memory", "sram.parity", "sram.secded")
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
    "fabric.health.route_unhealthy": "route_unhealthy",
    "fabric.health.route_recovery_in_progress": "route_recovery",
    "fabric.health.access_timeout_recovery": "access_recovery",
    "fabric.health.bandwidth": "fabric_bandwidth",
    "fabric.health.incorrect_configuration": "fabric_configuration",
    "ecc.errors.uncorrected.aggregate.sram.thresholdexceeded": "sram_threshold",
    "driver_version": "driver",
    "pid": "pid",
    "process_name": "program",
    **dict.fromkeys(("used_memory", "used_gpu_memory"), "process_memory"),
    **{
        f"clocks_{era}_reasons.{field}": name
        for era in ("event", "throttle")
        for field, name in _REASONS.items()
    },
}
_SIGNS = (
    *("memory.total", "memory.used", "memory.free", "memory.reserved", "ecc.errors", "ecc.mode"),
    *("remapped_rows.", "_reasons.", "pcie.link", "pci.bus", "pci.device", "mig.mode", "clocks."),
    *("--query-gpu", "--query-compute-apps", "--query-remapped-rows", "retired_pages.", "bus_id"),
    *("utilization.gpu", "utilization.memory", "fabric.stat", "fabric.health", "power.draw"),
    *("power.limit", "temperature.gpu", "temperature.memory", "fan.speed", "driver_version"),
    *("used_gpu_memory", "used_memory", "process_name", "compute_cap,", "compute_mode", "gpu_name"),
    *("gpu_uuid", "name, uuid", "index, name", "recovery_action", "reset_status.", "vbios_version"),
    *("persistence_mode", Mark("\tuuid"), Mark("uuid\t"), "name; uuid"),
)
# Other programs' tables have an index and a name too, but none of these.
_OWN_FIELD = re.compile(
    r"(?:memory|ecc|remapped_rows|retired_pages|clocks\w*|pcie?|mig|utilization|fabric|power"
    r"|temperature|fan|reset_status)\.\w|gpu_|driver_version|compute_(?:cap|mode)|used_gpu_memory"
    r"|vbios_version|persistence_mode"
)
_FIELD = re.compile(r"\s*(?P<name>[A-Za-z][\w. ]{0,90}?)?\s*(?:[(\[] ?[\w%/ ]{1,12}[)\]])?\s*")
_COMMAND = re.compile(
    r"--query-(?:gpu|remapped-rows|compute-apps)=?([\w.,]+?)--format=?\S*noheader"
)
_SEPARATORS = ",;\t|"
_MOST_WRAPS = 200  # lines that one row is wrapped over
_MOST_STRAY_LINES = 20  # among the rows, as when standard error goes to the same file
_MOST_UNNAMED = 32  # further rows that name no GPU are later looks, at any of them
_GAUGES = ("used", "free", "utilisation", "temperature", "process_memory")
Row = tuple[dict[str, str], Quote]


class SmiCsv(Parser):
    signs = _SIGNS

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self._fields: list[str] = []
        self._separator = self._first_cell = ""
        self._count = 0  # the rows of this table so far
        self._taken = 0  # rows of the next chunk that a wrapped row has run into

    def read(self, chunk: LogChunk) -> None:
        row = chunk.owned.start + self._taken
        if self.is_open:
            row = self._read_rows(chunk, row)
        for start in (row for rows in chunk.rows_near(_SIGNS, reach=1) for row in rows):
            if start >= row and chunk.owns(start):
                self._fields, self._separator, row = _header(chunk.lines, start)
                self._count, self._first_cell = 0, ""
                row = self._read_rows(chunk, row) if self._fields else row
        self._taken = max(0, row - chunk.owned.stop) if self.is_open else 0

    def end_of_file(self) -> None:
        self.is_open, self._taken = False, 0

    def _read_rows(self, chunk: LogChunk, row: int) -> int:
        """Returns the row after the table, or after the chunk's own."""
        fields = self._fields
        steady = [_FIELDS.get(field) not in (None, *_GAUGES) for field in fields]
        latest: dict[tuple[object, ...], tuple[list[str], int, int, int]] = {}
        while row < chunk.owned.stop and (found := self._next_row(chunk.lines, row)):
            cells, start, row = found
            if len(cells) != len(fields):
                self.found.note_unread(chunk.quote(start), "that row does not fit its CSV header")
            elif not cells[0].strip()[:1].isdecimal() and _fields_in(cells) == fields:
                self._count = 0  # with --loop, or in files run together
            elif any(cell.strip("-: ") for cell in cells):
                # Of the rows that differ only in their gauges, only the last is kept.
                number = min(self._count, _MOST_UNNAMED)
                state = (*compress(cells, steady), number, *map(_magnitude, cells))
                latest.pop(state, None)
                latest[state] = cells, number, start, row - 1
                self._count, self._first_cell = self._count + 1, cells[0]
        self.is_open = row >= chunk.owned.stop
        rows = [
            (number, (dict(zip(fields, cells, strict=True)), chunk.quote(start, end)))
            for cells, number, start, end in latest.values()
        ]
        if "pid" in fields:
            _keep_processes([one for _, one in rows], self.found.records)
        else:
            _keep_gpus(rows, self.found.records)
        return row

    def _next_row(self, lines: list[str], row: int) -> tuple[list[str], int, int] | None:
        """Its cells, its first line and the line after it. None where the table has ended."""
        count = len(self._fields)
        if found := _cells(lines, row, count, self._separator):
            return found[0], row, found[1]
        if count < 3 or not self._first_cell:
            return None
        for later in range(row + 1, min(len(lines), row + _MOST_STRAY_LINES)):
            cells = _split(lines[later], self._separator)
            if _fields_in(cells):
                break
            if len(cells) == count and shapes(cells[0], True) == shapes(self._first_cell, True):
                return cells, later, later + 1
        return None


def _magnitude(cell: str) -> object:
    """Enough of a gauge to tell an empty GPU from a full one, and a number from an error."""
    return len(cell) if cell[:1].isdecimal() else cell


def _record(cells: dict[str, str], quote: Quote) -> GpuRecord:
    record = GpuRecord()
    for field, cell in cells.items():
        bare = "".join(cell.split())  # a wrap may have taken a space, or added one
        if "GPUislost" in bare or "requiresreset" in bare:
            record.set("lost" if "lost" in bare else "reset", "Yes", quote)
        elif name := _FIELDS.get(field):
            record.set(name, cell if name in ("name", "program") else bare, quote)
    return record


def _is_named(record: GpuRecord) -> bool:
    return bool(record.values.keys() & {"index", "uuid", "pci"})


def _keep_gpus(rows: list[tuple[int, Row]], records: GpuRecords) -> None:
    for number, (cells, quote) in rows:
        record = _record(cells, quote)
        if re.fullmatch(r"[\d.]{3,12}", driver := record.values.pop("driver", "")):
            records.driver["driver"] = driver
        if not _is_named(record):
            record.set("row", str(number), quote)
        records.merge(record)


def _keep_processes(rows: list[Row], records: GpuRecords) -> None:
    gpus: dict[tuple[str, ...], GpuRecord] = {}
    for cells, quote in rows:
        record = _record({"process_name": cells.pop("name", ""), **cells}, quote)
        pid, program, memory = (
            record.values.pop(n, "") for n in ("pid", "program", "process_memory")
        )
        if not _is_named(record):
            record.set("row", "0", quote)
        if (number := whole_number(pid)) is not None:
            client = make_client(number, "C", program, whole_number(memory))
            gpus.setdefault(tuple(record.values.values()), record).add_client(client, quote)
    for record in gpus.values():
        records.merge(record)


def _split(text: str, separator: str) -> list[str]:
    text = text.strip(" ").strip("|") if separator == "|" else text
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _fields_in(cells: list[str]) -> list[str]:
    """Empty unless they are a header."""
    matches = [_FIELD.fullmatch(cell) for cell in cells]
    fields = [re.sub(" +", "_", match["name"] or "").lower() for match in matches if match]
    is_ours = any(map(_OWN_FIELD.match, fields)) or {"pid", "process_name"} <= set(fields)
    is_ours |= {"index", "name", "uuid"} <= set(fields)
    return fields if is_ours and len(fields) == len(cells) else []


def _header(lines: list[str], row: int) -> tuple[list[str], str, int]:
    """The fields and their separator if a header begins here, and the row after it."""
    if "--query-" in lines[row]:
        if command := _COMMAND.search("".join("".join(lines[row : row + 8]).split())):
            while "noheader" not in "".join(lines[max(0, row - 1) : row + 1]):
                row += 1
            return command[1].lower().split(","), ",", row + 1
        return [], "", row + 1
    separator, end = max(_SEPARATORS, key=lines[row].count), row + 1
    if separator not in lines[row] and "." not in lines[row]:
        return [], "", end
    if not all(_FIELD.fullmatch(cell) for cell in _split(lines[row], separator)[:-1]):
        return [], "", end
    # A header that was wrapped goes on until a line holds a value.
    while end < min(len(lines), row + _MOST_WRAPS) and _continues_a_header(lines[end]):
        end += 1
    if end > row + 1 and _is_a_whole_header(lines, end - 1, separator):
        return [], "", row + 1  # this line is a title
    for last in (end, row + 1):
        if fields := _fields_in(_split("".join(lines[row:last]), separator)):
            return fields, separator, last
    return [], "", row + 1


def _is_a_whole_header(lines: list[str], row: int, separator: str) -> bool:
    header, *rows = (_split(line, separator) for line in lines[row : row + 3])
    return bool(rows and _fields_in(header)) and all(len(one) == len(header) for one in rows)


def _continues_a_header(line: str) -> bool:
    return bool(
        re.fullmatch(r"(?:MiB\]|MHz\]|W\]|[a-z_.,%\[\] ])[\w.,%\[\] ]{0,300}", line)
    ) and not re.search(r"(?:^|, ?)\d", line)


def _cells(lines: list[str], row: int, count: int, separator: str) -> tuple[list[str], int] | None:
    """A row's cells and the row after it. None where the table has ended."""
    while row < len(lines) and not lines[row].strip():
        row += 1
    if row >= len(lines):
        return None
    if count == 1:
        plausible = re.fullmatch(
            r"\d[\d.]*(?: ?[\w%]{1,3})?|(?:Not )?Active|Yes|No", lines[row].strip()
        )
        return ([lines[row]], row + 1) if plausible else None
    own = cells = _split(lines[row], separator)
    text, end = lines[row], row + 1
    while 1 < len(cells) < count and end < min(len(lines), row + _MOST_WRAPS):
        text, end = text + lines[end], end + 1
        cells = _split(text, separator)
    # A wrap may have left the end of the last cell on a line of its own.
    if (
        len(cells) == count
        and end < len(lines)
        and len(lines[end - 1]) >= 50
        and re.fullmatch(r" ?[\w%/\]]{1,12}", lines[end])
    ):
        cells[-1], end = cells[-1] + lines[end], end + 1
    if len(cells) == count or (len(cells) > count and not "".join(cells[count:]).strip()):
        return cells[:count], end
    return (own, row + 1) if len(own) > max(1, count // 2) else None
