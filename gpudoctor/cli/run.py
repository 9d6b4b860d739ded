"""gpudoctor run"""

from typing import TYPE_CHECKING, Any

import click

from gpudoctor.cli import options
from gpudoctor.cli.gate import gate_options, pass_gate, tell_of_neighbours
from gpudoctor.cli.output import tell
from gpudoctor.launch.command import become, callers_environment, keep_open, locate
from gpudoctor.launch.gate import as_gate
from gpudoctor.model.errors import NOT_STARTED, NotEnoughGpusError, UsageError
from gpudoctor.system import leases

if TYPE_CHECKING:
    from gpudoctor.model.report import Report


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--count", metavar="N", help="Pick this many GPUs, and lease them to the command.")
@options.gpus
@click.option(
    "--ranks",
    metavar="LIST",
    help="As each rank of torchrun, srun or mpirun: every local rank's GPU, as in 0,0,1,1. "
    "Ranks may share one.",
)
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
    ranks = given.pop("ranks")
    if ranks is not None:
        from gpudoctor.cli.run_ranks import start_as_a_rank

        changes = start_as_a_rank(ranks, path, given)
    else:
        changes = _gate(given) if given["count"] is None else _pick(given)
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
    tell_of_neighbours(picked.report, {gpu.uuid for gpu in picked.gpus})
    return {"CUDA_VISIBLE_DEVICES": picked.visible, **_keep_leases()}


def _gate(given: dict[str, Any]) -> dict[str, str] | None:
    """The changes to the command's environment, or None if it may not start."""
    request, seconds = gate_options(**given)
    passed, report = pass_gate(as_gate(request), seconds)
    return _only(request.gpus, report) | _keep_leases() if passed else None


def _keep_leases() -> dict[str, str]:
    held = leases.descriptors()
    keep_open(held)
    return {leases.HOLDER_VARIABLE: leases.identity()} if held else {}


def _only(named: list[str], report: "Report | None") -> dict[str, str]:
    """Under --gpu, the command sees only the GPUs that were checked."""
    if not named:
        return {}
    targets = report.evidence.targets if report else []
    if report and targets and all(target.device.uuid for target in targets):
        by_index = report.evidence.driver.ordinals_are_indices
        named = [str(one.gpu.index if by_index else one.device.uuid) for one in targets]
    return {"CUDA_VISIBLE_DEVICES": ",".join(named)}
