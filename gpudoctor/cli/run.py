"""gpudoctor run"""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gpudoctor.cli import options
from gpudoctor.cli.output import complain, tell
from gpudoctor.cli.progress import status_line
from gpudoctor.launch.command import become, callers_environment, keep_leases, locate
from gpudoctor.launch.gate import as_gate
from gpudoctor.model.errors import NOT_STARTED, NotEnoughGpusError, UsageError
from gpudoctor.options.quantities import parse_wait
from gpudoctor.options.request import build_request
from gpudoctor.pipeline import run_check
from gpudoctor.system.leases import HOLDER_VARIABLE, identity

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

_CHECK_EVERY = 2.0
_WAITING_HELPS = ("gpu-occupied", "exclusive-mode-busy", "ghost-memory")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--count", metavar="N", help="Pick this many GPUs, and lease them to the command.")
@options.level
@options.choice
@options.gate
@options.timeout
@click.argument("job", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(job: tuple[str, ...], **given: Any) -> int:
    """Check the GPUs, then become COMMAND.

    Without --count, it checks the GPUs that COMMAND would see. Exits as COMMAND does; 125 if it was
    not started, 126 if it cannot be run, and 127 if it was not found.
    """
    if not job:
        raise UsageError("name the command to run, as in: gpudoctor run -- python train.py")
    path = locate(job[0])
    if given["count"] is None:
        if _gate(**given):
            become(path, job, callers_environment())
    elif changes := _pick(given):
        become(path, job, callers_environment() | changes)
    tell("gpudoctor: the command was not started.")
    return NOT_STARTED


def _pick(given: dict[str, Any]) -> dict[str, str] | None:
    from gpudoctor.cli.pick import pick_as_asked, tell_shortage

    try:
        picked = pick_as_asked(**given)
    except NotEnoughGpusError as shortage:
        tell_shortage(shortage)
        return None
    keep_leases()
    _tell_of_neighbours(picked.report, {gpu.uuid for gpu in picked.gpus})
    return {"CUDA_VISIBLE_DEVICES": picked.visible, HOLDER_VARIABLE: identity()}


def _gate(wait: str | None, count: None, **check: Any) -> bool:
    for name in ("allow_shared", "mig", "trial"):
        if check.pop(name) not in (None, False):
            raise UsageError(f"--{name.replace('_', '-')} is for picking GPUs, and needs --count")
    until = time.monotonic() + parse_wait(wait)
    request = as_gate(build_request(**check))
    try:
        report = run_check(request)
        with status_line() as waiting:
            while report.exit_code and time.monotonic() < until:
                errors = [finding for finding in report.causes if finding.is_error]
                if not errors or any(error.id not in _WAITING_HELPS for error in errors):
                    break
                waiting(errors[0].key, until - time.monotonic())
                time.sleep(max(0.0, min(_CHECK_EVERY, until - time.monotonic())))
                # The idle GPUs get no more load until the wait is over.
                if not run_check(replace(request, level="passive")).exit_code:
                    report = run_check(request)
    except Exception as error:
        if not request.lenient or isinstance(error, UsageError):
            raise
        complain(error)
        return True
    if report.exit_code or report.verdict != "healthy":
        from gpudoctor.report.formats.table import render_table

        tell(render_table(report))
    if not report.exit_code:
        _tell_of_neighbours(report)
    return report.exit_code == 0


def _tell_of_neighbours(report: "Report", uuids: set[str] | None = None) -> None:
    from gpudoctor.launch.neighbours import neighbours_line
    from gpudoctor.text.terminal import escape_control

    if line := neighbours_line(report, uuids):
        tell(f"gpudoctor: {escape_control(line)}")
