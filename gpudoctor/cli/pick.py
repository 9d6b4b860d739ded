"""gpudoctor pick"""

import json
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from gpudoctor.checker import run_check
from gpudoctor.cli import options
from gpudoctor.cli.output import emit, tell
from gpudoctor.cli.progress import status_line
from gpudoctor.launch.single_check import first_look
from gpudoctor.model.errors import NotEnoughGpusError, UsageError
from gpudoctor.settings.pick import build_wanted, trial_seconds
from gpudoctor.settings.request import build_request
from gpudoctor.text.terminal import wrap

if TYPE_CHECKING:
    from gpudoctor.launch.picker import Picked, Trial

_FEWER, _COULD_NOT_TELL = 1, 3
_SHOWN = ("index", "uuid", "name", "is_mig", "free_bytes", "total_bytes", "utilisation", "busy")
_MIG_NOTE = (
    "Note: CUDA may show a process only one of these MIG instances, so give each rank its own. "
    "NCCL is not supported between them before 2.30, and is experimental after; gloo works."
)


@click.command("pick")
@click.option("--count", metavar="N", default="1", help="How many GPUs.  [default: 1]")
@options.level
@options.min_free
@options.choice
@options.ignore
@options.policy
@options.history
@options.timeout
@click.option(
    "--format",
    "form",
    type=click.Choice(("list", "json"), case_sensitive=False),
    default="list",
    help="[default: list]",
)
def command(form: str, **given: Any) -> int:
    """Print GPUs that work and are free, for CUDA_VISIBLE_DEVICES.

    Other callers are not given them for a minute. `gpudoctor run --count N` keeps them for a job.
    Exits 0 if found, 1 with too few, 2 on wrong usage, and 3 if it could not tell.
    """
    try:
        picked = pick_as_asked(**given)
    except NotEnoughGpusError as shortage:
        tell_shortage(shortage)
        return _FEWER if shortage.certain else _COULD_NOT_TELL
    from gpudoctor.launch.reservations import keep_choice
    from gpudoctor.report.untested import notice

    keep_choice(picked.report)
    if line := notice(picked.report):
        tell(f"gpudoctor: {line}")
    gpus = [{name: getattr(gpu, name) for name in _SHOWN} for gpu in picked.gpus]
    document = json.dumps({"visible_devices": picked.visible, "gpus": gpus}, indent=2)
    emit(f"{document if form == 'json' else picked.visible}\n")
    return 0


def pick_as_asked(
    count: str,
    min_free: str | None,
    allow_shared: bool,
    mig: bool,
    wait: str | None,
    trial: str | None,
    **check: Any,
) -> "Picked":
    wanted = build_wanted(count, build_request(**check), min_free, allow_shared, mig, wait)
    attempt: Trial | None = None
    if trial is not None:
        from gpudoctor.launch.trials import try_command

        if not trial.strip():
            raise UsageError("--trial: the command is empty")
        attempt = partial(try_command, trial, trial_seconds(check["timeout"]))
    # The picker takes as long to import as the driver takes to answer, so do both at once.
    look = run_check(first_look(wanted), lambda: import_module("gpudoctor.launch.picker"))
    from gpudoctor.launch.chooser import Chooser
    from gpudoctor.launch.picker import Picker

    with status_line() as waiting:
        picked = Picker(wanted, Chooser(), attempt).pick(look, waiting)
    if len(picked.gpus) > 1 and any(gpu.is_mig for gpu in picked.gpus):
        tell(*wrap(_MIG_NOTE))
    uuids = {gpu.uuid for gpu in picked.gpus}
    for finding in picked.report.causes:
        if not finding.gpus or any((gpu.mig_uuid or gpu.uuid) in uuids for gpu in finding.gpus):
            tell(*wrap(f"gpudoctor: {finding.key}: {finding.summary}", rest="  "))
    return picked


def tell_shortage(shortage: NotEnoughGpusError) -> None:
    lines = (wrap(why, f"  {gpu}: ", "    ") for gpu, why in shortage.reasons.items())
    tell(f"gpudoctor: {shortage.summary}.", *(line for block in lines for line in block))
