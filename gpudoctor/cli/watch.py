"""gpudoctor watch"""

import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial

import click

from gpudoctor.cli import options
from gpudoctor.cli.output import Output, complain, output_options, tell
from gpudoctor.launch.command import callers_environment, locate
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Request
from gpudoctor.model.watch import WatchEvidence
from gpudoctor.options.quantities import parse_duration
from gpudoctor.options.request import build_request
from gpudoctor.report import formats
from gpudoctor.report.watched import mib, per_cent
from gpudoctor.system.files import check_writable, write_file
from gpudoctor.text.terminal import columns, escape_control
from gpudoctor.watch.job import Job
from gpudoctor.watch.sampler import Sampler
from gpudoctor.watch.summary import conclude, figures_of
from gpudoctor.watch.trace import read_traces, tracing

_REDRAW = 0.5


@click.command("watch", context_settings={"allow_interspersed_args": False})
@click.option("--trace", is_flag=True, help="Name the line of Python that made each context.")
@click.option("--plot", metavar="FILE", help="Draw memory over time, to a .png or an .svg.")
@click.option("--duration", metavar="TIME", help="Stop watching after this. A command runs on.")
@options.timeout
@output_options
@click.argument("job", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(
    job: tuple[str, ...],
    trace: bool,
    plot: str | None,
    duration: str | None,
    timeout: str | None,
    form: str,
    reports: tuple[str, ...],
) -> int:
    """Show where GPU memory goes. It watches COMMAND, or until Ctrl-C whatever is running.

    With COMMAND, the report goes to standard error, and the exit code is COMMAND's: 125 if it was
    not started, 126 if it cannot be run, and 127 if it was not found.
    """
    request, output = build_request(level="passive", timeout=timeout), Output(form, reports)
    seconds = float("inf") if duration is None else parse_duration(duration, "--duration")
    if trace and not job:
        raise UsageError("--trace has to start the job: gpudoctor watch --trace -- COMMAND")
    plot = plot if plot is None else _picture_path(plot)
    sampler, watch = (
        _watch_job(job, trace, request, seconds) if job else _watch_all(request, seconds)
    )
    status = watch.figures.exit_code
    try:
        report = conclude(sampler, request, watch)
        status = report.exit_code if status is None else status
        if plot:
            _write_picture(plot, sampler)
        output.send(partial(formats.render, report), to_stderr=bool(job))
    except (Exception, KeyboardInterrupt) as error:
        if not job:
            raise
        if isinstance(error, Exception):  # the exit code stays the job's
            complain(error)
    return status or 0


def _picture_path(path: str) -> str:
    if not path.lower().endswith((".png", ".svg")):
        raise UsageError(f"--plot: {path!r} should end in .png or .svg")
    formats.require_extra("matplotlib", "plot", "--plot")
    check_writable(os.path.expanduser(path), "--plot")
    return os.path.expanduser(path)


def _write_picture(path: str, sampler: Sampler) -> None:
    from gpudoctor.watch.plot import draw

    try:
        write_file(path, draw(sampler.stats, path.lower()[-3:]))
    except OSError as error:
        complain(UsageError(f"--plot: cannot write {path!r}: {error.strerror}"))


def _watch_job(
    arguments: tuple[str, ...], trace: bool, request: Request, seconds: float
) -> tuple[Sampler, WatchEvidence]:
    path, environment = locate(arguments[0]), callers_environment()
    with ExitStack() as stack:
        if trace:
            notes = tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True)
            environment = tracing(environment, folder := stack.enter_context(notes))
        job = Job(path, arguments, environment)
        sampler = Sampler(request, job.pid, seconds)
        status = job.wait()
        _outlast_hangups()
        job.unblock()
        with suppress(KeyboardInterrupt):
            sampler.stop()
        watch = WatchEvidence(figures_of(sampler), job.interrupted)
        watch.figures.exit_code = status
        if trace:
            watch.figures.contexts, watch.untraced = read_traces(folder, sampler.stats)
    return sampler, watch


def _watch_all(request: Request, seconds: float) -> tuple[Sampler, WatchEvidence]:
    sampler, live, shown = Sampler(request, None, seconds), sys.stderr.isatty(), 0
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, _stop_watching)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, _stop_watching)
        sampler.started.wait()
        if not live and seconds == float("inf") and sampler.stats.devices:
            tell("Watching until Ctrl-C.")
        while sampler.stats.devices and (left := seconds - sampler.seconds) > 1e-3:
            shown = _redraw(_live_table(sampler), shown) if live else 0
            time.sleep(min(_REDRAW, left))
    _outlast_hangups()
    if live:
        _redraw([], shown)
    sampler.stop()
    return sampler, WatchEvidence(figures_of(sampler))


def _stop_watching(*_: object) -> None:
    _outlast_hangups()
    raise KeyboardInterrupt


def _outlast_hangups() -> None:
    """A closing terminal sends one, and its shell another. The report is still due."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _live_table(sampler: Sampler) -> list[str]:
    rows = []
    for device in sampler.stats.devices:
        now, use = device.latest, device.use()
        held = sorted((now.held if now else {}).items(), key=lambda pair: -pair[1])
        users = ", ".join(f"{pid}: {mib(size)}" for pid, size in held)
        sizes = map(mib, (now.used if now else None, use.peak_bytes, use.total_bytes))
        rows.append(
            [device.target.label, *sizes, per_cent(now.utilisation if now else None), users]
        )
    headers = ["", "Now MiB", "Peak", "Of", "Load", "PID: MiB"]
    return [*columns(rows, headers), "Ctrl-C ends it, with a report."]


def _redraw(lines: list[str], shown: int) -> int:
    with suppress(OSError):  # the terminal may have closed
        width, height = (size or 80 for size in os.get_terminal_size(sys.stderr.fileno()))
        lines = [escape_control(line)[: width - 1] for line in lines[: height - 1]]
        up = f"\x1b[{shown}A" if shown else ""
        click.echo(f"\r{up}\x1b[J" + "".join(f"{line}\n" for line in lines), nl=False, err=True)
    return len(lines)
