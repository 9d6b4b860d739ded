"""The gate of `run` without --count, and what it tells the user."""

from typing import TYPE_CHECKING, Any

from gpudoctor.cli.output import complain, tell
from gpudoctor.cli.progress import status_line
from gpudoctor.launch.gate import check_until_free
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Request
from gpudoctor.settings.quantities import parse_wait
from gpudoctor.settings.request import build_request
from gpudoctor.text.terminal import escape_control

if TYPE_CHECKING:
    from gpudoctor.model.report import Report


def gate_options(wait: str | None, count: None, **check: Any) -> tuple[Request, float]:
    """The check, and the seconds for which it may wait."""
    for name in ("allow_shared", "mig", "trial"):
        if check.pop(name) not in (None, False):
            raise UsageError(f"--{name.replace('_', '-')} is for picking GPUs, and needs --count")
    seconds = parse_wait(wait)
    return build_request(**check), seconds


def pass_gate(request: Request, seconds: float) -> tuple[bool, "Report | None"]:
    """Whether the command may start. There is no report if --lenient forgave our own failure."""
    try:
        with status_line() as waiting:
            report = check_until_free(request, seconds, waiting)
    except Exception as error:
        if not request.lenient or isinstance(error, UsageError):
            raise
        complain(error)
        return True, None
    if report.exit_code or report.verdict not in ("healthy", "untested"):
        from gpudoctor.report.formats.table import render_table

        tell(render_table(report))
    if not report.exit_code:
        tell_of_neighbours(report)
    return not report.exit_code, report


def tell_of_neighbours(report: "Report", uuids: set[str] | None = None) -> None:
    from gpudoctor.launch.neighbours import neighbours_line
    from gpudoctor.report.untested import notice

    if line := " ".join(filter(None, [neighbours_line(report, uuids), notice(report)])):
        tell(f"gpudoctor: {escape_control(line)}")
