"""The stress test's progress bar, on standard error."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from gpudoctor.model.request import Progress

_STEPS = 1000


@contextmanager
def stress_bar(duration: float) -> Iterator[Progress]:
    """Yields the function to report to. The bar appears with the first report."""
    bar = click.progressbar(
        range(_STEPS),
        label=f"Stress test, {duration:g} s",
        item_show_func=lambda hottest: None if hottest is None else f"{hottest} C",
        file=sys.stderr,
    )
    lock = threading.Lock()  # each GPU reports from its own thread
    with ExitStack() as shown:

        def report(seconds: float, hottest: int | None) -> None:
            with lock, suppress(OSError):
                if not bar.entered:
                    shown.enter_context(bar)
                position = min(_STEPS, round(_STEPS * seconds / duration))
                bar.update(position - bar.pos, hottest)

        yield report
