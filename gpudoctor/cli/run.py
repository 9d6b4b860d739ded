"""gpudoctor run"""

from typing import TYPE_CHECKING, Any

import click

from gpudoctor.cli import options
from gpudoctor.cli.output import complain, tell
from gpudoctor.cli.progress import status_line
from gpudoctor.launch.command import become, callers_environment, keep_leases, locate
from gpudoctor.launch.gate import as_gate, check_until_free
from gpudoctor.model.errors import NOT_STARTED, NotEnoughGpusError, UsageError
from gpudoctor.settings.quantities import parse_wait
from gpudoctor.settings.request import build_request
from gpudoctor.system.leases import HOLDER_VARIABLE, identity
from gpudoctor.text.terminal import escape_control

if TYPE_CHECKING:
    from gpudoctor.model.report import Report


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--count", metavar="N", help="Pick this many GPUs, and lease them to the command.")
@options.gpus
@options.level
@options.choice
@options.gate
@options.timeout
@click.argument("job", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(job: tuple[str, ...], **given: Any) -> int:
    """Check the GPUs, then become COMMAND.

    Without --count, it checks the GPUs that COMMAND would see, which --gpu narrows. Exits as
    COMMAND does; 125 if it was not started, 126 if it cannot be run, and 127 if it was not found.
    """
    if not job:
        raise UsageError("name the command to run, as in: gpudoctor run -- python train.py")
    path = locate(job[0])
    changes = _gate(**given) if given["count"] is None else _pick(given)
    if changes is not None:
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


def _gate(wait: str | None, count: None, **check: Any) -> dict[str, str] | None:
    """The changes to the command's environment, or None if it may not start."""
    for name in ("allow_shared", "mig", "trial"):
        if check.pop(name) not in (None, False):
            raise UsageError(f"--{name.replace('_', '-')} is for picking GPUs, and needs --count")
    seconds, request = parse_wait(wait), as_gate(build_request(**check))
    try:
        with status_line() as waiting:
            report = check_until_free(request, seconds, waiting)
    except Exception as error:
        if not request.lenient or isinstance(error, UsageError):
            raise
        complain(error)
        return _only(request.gpus, None)
    if report.exit_code or report.verdict not in ("healthy", "untested"):
        from gpudoctor.report.formats.table import render_table

        tell(render_table(report))
    if not report.exit_code:
        _tell_of_neighbours(report)
    return None if report.exit_code else _only(request.gpus, report)


def _only(named: list[str], report: "Report | None") -> dict[str, str]:
    """Under --gpu, the command sees only the GPUs that were checked."""
    if not named:
        return {}
    targets = report.evidence.targets if report else []
    if report and targets and all(target.device.uuid for target in targets):
        by_index = report.evidence.driver.ordinals_are_indices
        named = [str(one.gpu.index if by_index else one.device.uuid) for one in targets]
    return {"CUDA_VISIBLE_DEVICES": ",".join(named)}


def _tell_of_neighbours(report: "Report", uuids: set[str] | None = None) -> None:
    from gpudoctor.launch.neighbours import neighbours_line
    from gpudoctor.report.untested import notice

    if line := " ".join(filter(None, [neighbours_line(report, uuids), notice(report)])):
        tell(f"gpudoctor: {escape_control(line)}")
