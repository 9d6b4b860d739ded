"""Watching one job, or until Ctrl-C whatever is running."""

import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from gpudoctor.launch.command import callers_environment, locate
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Request
from gpudoctor.model.watch import WatchEvidence
from gpudoctor.system.procfs import process
from gpudoctor.watch.alerts import Alerts
from gpudoctor.watch.job import Job
from gpudoctor.watch.live import live_table, redraw
from gpudoctor.watch.output import JobOutput
from gpudoctor.watch.sampler import Sampler
from gpudoctor.watch.summary import Recording, figures_of
from gpudoctor.watch.trace import read_traces, traced_stack, tracing

if TYPE_CHECKING:
    from gpudoctor.report.redaction import Redactor

_REDRAW = 0.5
Tell = Callable[[str], None]


def watch_job(
    arguments: tuple[str, ...],
    trace: bool,
    request: Request,
    seconds: float,
    tell: Tell,
    redactor: "Redactor | None",
) -> Recording:
    path, environment = locate(arguments[0]), callers_environment()
    with ExitStack() as stack:
        stack_of = None
        if trace:
            notes = tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True)
            environment = tracing(environment, folder := stack.enter_context(notes))
            stack_of = partial(traced_stack, folder)
        output = JobOutput()
        job = Job(path, arguments, environment, output.streams)
        output.start()
        sampler = Sampler(request, job.pid, seconds)
        alerts = Alerts(sampler, tell, redactor, stack_of)
        status, said = job.wait(), None
        _outlast_hangups()
        job.unblock()
        troubled = alerts.stop(has_succeeded=status == 0 and not job.interrupted)
        with suppress(KeyboardInterrupt):
            sampler.stop()
            said = output.finish()
        watch = WatchEvidence(figures_of(sampler), job.interrupted, growth=alerts.growth())
        watch.figures.exit_code, watch.unread = status, output.unread
        watch.nan_loss = output.nan_loss
        if trace:
            read_traces(folder, sampler.stats, watch)
    return Recording(sampler, watch, troubled, said)


def watch_running(
    request: Request, pid: int | None, seconds: float, tell: Tell, redactor: "Redactor | None"
) -> Recording:
    """That process and its descendants until it ends, or with None every process."""
    began = _start_of(pid) if pid else None
    if pid and began is None:
        raise UsageError(f"--pid: there is no process {pid}")
    sampler, live, shown = Sampler(request, pid, seconds), sys.stderr.isatty(), 0
    notices: list[str] = []
    alerts = Alerts(sampler, notices.append, redactor)
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, _stop_watching)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, _stop_watching)
        sampler.started.wait()
        if not live and seconds == float("inf") and sampler.stats.devices:
            tell(f"Watching until {f'PID {pid} ends, or ' if pid else ''}Ctrl-C.")
        while sampler.stats.devices and (left := seconds - sampler.seconds) > 1e-3:
            if pid and _start_of(pid) != began:
                break
            while notices:
                shown = redraw([], shown) if live else 0
                tell(notices.pop(0))
            shown = redraw(live_table(sampler), shown) if live else 0
            time.sleep(min(_REDRAW, left))
    _outlast_hangups()
    if live:
        redraw([], shown)
    troubled = alerts.stop(has_succeeded=False)
    sampler.stop()
    return Recording(sampler, WatchEvidence(figures_of(sampler), growth=alerts.growth()), troubled)


def _start_of(pid: int) -> int | None:
    task = process(pid)
    return task.started if task and task.life() == "live" else None


def _stop_watching(*_: object) -> None:
    _outlast_hangups()
    raise KeyboardInterrupt


def _outlast_hangups() -> None:
    """A closing terminal sends one, and its shell another. The report is still due."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
