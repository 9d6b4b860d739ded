"""The archive for a ticket."""

import csv
import io
import re
import subprocess
import tarfile
import time
from collections.abc import Callable

from click import unstyle

from gpudoctor.catalog.figures import FIGURES
from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import Report
from gpudoctor.report import formats, ticket
from gpudoctor.report.load import LARGEST_REPORT
from gpudoctor.system.clock import within
from gpudoctor.text.secrets import mask_secrets

FOLDER = "gpudoctor-ticket"
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 15.0


def pack(report: Report | FleetReport, is_live: bool, redact: Callable[[str], str]) -> bytes:
    """`is_live` is false for a report that was made elsewhere or earlier."""
    files = {"report.json": formats.render(report, "json")}
    if isinstance(report, FleetReport):
        files["summary.txt"] = unstyle(formats.render(report, "table"))
        files["gpus.csv"] = _gpus_table(report)
    else:
        files["summary.txt"] = ticket.summary(report)
        files["kernel.txt"] = ticket.kernel_lines(report)
        if past := ticket.past(report):
            files["history.txt"] = past
        if is_live and (query := _ask_nvidia_smi(report)):
            files["nvidia-smi-q.txt"] = redact(mask_secrets(query))
        elif is_live:
            files["summary.txt"] += "\nnvidia-smi -q gave no answer.\n"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            data = text.encode(errors="backslashreplace")
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _gpus_table(report: FleetReport) -> str:
    """For a provider's spreadsheet, which would run a cell that began with =."""
    gpus = [(node, gpu) for node in report.nodes for gpu in node.gpus]
    names = [name for name in FIGURES if any(name in gpu.figures for _, gpu in gpus)]
    table = csv.writer(text := io.StringIO())
    table.writerow(["host", "index", "name", "uuid", "serial", "verdict", *names])
    for node, gpu in gpus:
        words = (node.gpu_name, gpu.uuid, gpu.serial)
        plain = (re.sub(r"[^\w ,.-]|^[ -]", "_", one or "") for one in words)
        figures = (gpu.figures.get(name) for name in names)
        table.writerow([node.host, gpu.index, *plain, gpu.verdict, *figures])
    return text.getvalue()


def report_in(data: bytes) -> bytes:
    """The first file, as `pack` has it. Empty if the archive is damaged."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r|gz") as archive:
            first = archive.next()
            file = archive.extractfile(first) if first and first.isfile() else None
            return file.read(LARGEST_REPORT) if file else b""
    except tarfile.TarError:
        return b""


def _ask_nvidia_smi(report: Report) -> str | None:
    """Its words are kept even if it fails: they name a GPU that is lost."""
    evidence = report.evidence
    if evidence.abandoned or any(stall.abandoned for stall in evidence.stalls):
        return None  # it would only get stuck beside them
    left = evidence.request.timeout - evidence.seconds
    seconds = max(_SHORTEST_WAIT, min(_LONGEST_WAIT, left))

    def ask() -> str | None:
        try:
            done = subprocess.run(
                ["nvidia-smi", "-q"], stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return (done.stdout + done.stderr).decode(errors="replace")

    # After its timeout, `run` still waits for a child that the driver does not let go.
    return within(seconds + 0.5, ask)
