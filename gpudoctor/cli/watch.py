"""gpudoctor watch"""

import os
from typing import Any

import click

from gpudoctor.checker import run_check
from gpudoctor.cli import options
from gpudoctor.cli.output import Output, complain, output_options, tell
from gpudoctor.model.errors import UsageError
from gpudoctor.settings.quantities import parse_duration
from gpudoctor.settings.request import build_request
from gpudoctor.system.extras import require_extra
from gpudoctor.system.files import check_writable, write_file
from gpudoctor.watch.session import watch_job, watch_running
from gpudoctor.watch.summary import Recording, conclude


@click.command("watch", context_settings={"allow_interspersed_args": False})
@click.option(
    "--trace", is_flag=True, help="Say what fills the memory, at which lines, and the cure."
)
@click.option(
    "--plot", metavar="FILE", type=options.FILE, help="Draw memory over time, to a .png or an .svg."
)
@click.option("--duration", metavar="TIME", help="Stop watching after this. A command runs on.")
@click.option(
    "--pid", metavar="PID", type=click.IntRange(min=1), help="Watch this running job until it ends."
)
@options.gpus
@options.timeout
@output_options
@click.argument("job", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(
    job: tuple[str, ...],
    trace: bool,
    plot: str | None,
    duration: str | None,
    pid: int | None,
    gpus: list[str] | None,
    timeout: str | None,
    **shown: Any,
) -> int:
    """Show where GPU memory goes, and why a job hangs or dies.

    It watches COMMAND, or until Ctrl-C whatever is running.

    With COMMAND, the report goes to standard error, and the exit code is COMMAND's: 125 if it was
    not started, 126 if it cannot be run, and 127 if it was not found.
    """
    request = build_request(level="passive", gpus=gpus, timeout=timeout, policy="")
    output = Output(**shown)
    if gpus and job:
        run_check(request)  # a GPU that is not there must be refused before the job starts
    seconds = float("inf") if duration is None else parse_duration(duration, "--duration")
    if trace and not job:
        raise UsageError("--trace has to start the job: gpudoctor watch --trace -- COMMAND")
    plot = plot if plot is None else _picture_path(plot)
    output.spare("the picture", plot)
    output.spare("named in the command", *job)
    if pid and job:
        raise UsageError("--pid watches a job that is running, and so takes no command")
    recording = (
        watch_job(job, trace, request, seconds, tell, output.redactor)
        if job
        else watch_running(request, pid, seconds, tell, output.redactor)
    )
    status = recording.watch.figures.exit_code
    try:
        report = conclude(recording, request)
        status = report.exit_code if status is None else status
        if plot:
            _write_picture(plot, recording)
        output.deliver(report, to_stderr=bool(job))
    except (Exception, KeyboardInterrupt) as error:
        if not job:
            raise
        if isinstance(error, Exception):  # the exit code stays the job's
            complain(error)
    return status or 0


def _picture_path(path: str) -> str:
    if not path.lower().endswith((".png", ".svg")):
        raise UsageError(f"--plot: {path!r} should end in .png or .svg")
    require_extra("matplotlib", "plot", "--plot")
    check_writable(os.path.expanduser(path), "--plot")
    return os.path.expanduser(path)


def _write_picture(path: str, recording: Recording) -> None:
    from gpudoctor.watch.plot import draw

    try:
        write_file(path, draw(recording.sampler.stats, recording.watch.figures, path.lower()[-3:]))
    except OSError as error:
        complain(UsageError(f"--plot: cannot write {path!r}: {error.strerror}"))
