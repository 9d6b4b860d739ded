"""Watching one job, or until Ctrl-C whatever is running."""

import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from gpudoctor.launch.command import callers_environment, locate
from gpudoctor.model.request import Request
from gpudoctor.model.watch import WatchEvidence
from gpudoctor.watch.job import Job
from gpudoctor.watch.live import live_table, redraw
from gpudoctor.watch.sampler import Sampler
from gpudoctor.watch.summary import figures_of
from gpudoctor.watch.trace import read_traces, tracing

_REDRAW = 0.5


def watch_job(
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


def watch_all(
    request: Request, seconds: float, tell: Callable[[str], None]
) -> tuple[Sampler, WatchEvidence]:
    sampler, live, shown = Sampler(request, None, seconds), sys.stderr.isatty(), 0
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, _stop_watching)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, _stop_watching)
        sampler.started.wait()
        if not live and seconds == float("inf") and sampler.stats.devices:
            tell("Watching until Ctrl-C.")
        while sampler.stats.devices and (left := seconds - sampler.seconds) > 1e-3:
            shown = redraw(live_table(sampler), shown) if live else 0
            time.sleep(min(_REDRAW, left))
    _outlast_hangups()
    if live:
        redraw([], shown)
    sampler.stop()
    return sampler, WatchEvidence(figures_of(sampler))


def _stop_watching(*_: object) -> None:
    _outlast_hangups()
    raise KeyboardInterrupt


def _outlast_hangups() -> None:
    """A closing terminal sends one, and its shell another. The report is still due."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
