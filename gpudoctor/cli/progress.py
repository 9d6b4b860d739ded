"""Progress bars and status lines, on standard error."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import click

from gpudoctor.cli.output import tell
from gpudoctor.model.request import Progress
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import duration_text

_STEPS = 1000
_LONG_READ = 32 << 20


@contextmanager
def stress_bar(duration: float) -> Iterator[Progress]:
    """Yields the function to report to. The bar appears with the first report."""
    bar, lock = None, threading.Lock()  # each GPU reports from its own thread
    with ExitStack() as shown:

        def report(seconds: float, hottest: int | None) -> None:
            nonlocal bar
            with lock, suppress(OSError):
                if bar is None:
                    bar = click.progressbar(
                        range(_STEPS),
                        label=f"Stress test, {duration:g} s",
                        item_show_func=lambda hottest: None if hottest is None else f"{hottest} C",
                        file=sys.stderr,
                    )
                    shown.enter_context(bar)
                position = min(_STEPS, round(_STEPS * seconds / duration))
                bar.update(position - bar.pos, hottest)

        yield report


@contextmanager
def reading_bar(file: BinaryIO, name: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to tell the bytes unpacked. A terminal gets a bar once there are many."""
    size = os.fstat(file.fileno()).st_size
    bar = click.progressbar(
        None if size else iter(int, 1),  # a pipe has no known end
        length=size or None,
        label=f"Reading {escape_control(name)}",
        item_show_func=lambda count: f"{count >> 20:,} MiB" if count else None,
        file=sys.stderr,
    )
    with ExitStack() as shown:

        def report(unpacked: int) -> None:
            if unpacked > _LONG_READ and sys.stderr.isatty():
                if not bar.entered:
                    shown.enter_context(bar)
                bar.update((file.tell() if size else unpacked) - bar.pos, unpacked)

        yield report


@contextmanager
def status_line() -> Iterator[Callable[[str, float], None]]:
    """Yields a function to tell why we wait, and for how long. A log gets each reason once."""
    import shutil  # no check needs it, or the compressors that it imports

    live, last = bool(sys.stderr and sys.stderr.isatty()), ""

    def show(why: str, seconds: float) -> None:
        nonlocal last
        text = f"Waiting up to {duration_text(max(0, seconds))} more: {why}"
        if live:
            tell(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="")
        elif why != last:
            tell(text)
        last = why

    try:
        yield show
    finally:
        if live and last:
            tell("\r\x1b[K", end="")
