"""gpudoctor explain"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import click

from gpudoctor.cli.output import Output, output_options, tell
from gpudoctor.logs.explainer import Explainer
from gpudoctor.logs.input import CHUNK
from gpudoctor.model.errors import UsageError
from gpudoctor.text.terminal import escape_control

_LONG_READ = 32 << 20


@click.command("explain")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@output_options
def command(files: tuple[str, ...], form: str, reports: tuple[str, ...]) -> int:
    """Name the fault in logs, pasted output or a saved report. It needs no GPU.

    Several files are one incident. Without a file, standard input is read. Exits 1 if it finds an
    error, 0 if not, 2 on unreadable input, and 3 if it recognises nothing about GPUs.
    """
    output, explainer = Output(form, reports), Explainer()
    if sys.stdin and sys.stdin.isatty() and (not files or "-" in files):
        tell("Paste the text, then press Ctrl-D on a line of its own.")
    for file in dict.fromkeys(files or ["-"]):
        try:
            if file == "-" and sys.stdin is None:
                raise UsageError("it is closed")
            with click.open_file(file, "rb") as source:
                explainer.add("" if file == "-" else file, _chunks(source, file))
        except (UsageError, OSError) as error:
            why = f"cannot read it: {error.strerror}" if isinstance(error, OSError) else error
            raise UsageError(f"{'standard input' if file == '-' else file}: {why}") from None
    report = explainer.report()
    text = report.evidence.text
    if (
        text
        and text.alone
        and not text.recognised
        and len(files) == 1
        and files[0].endswith(".json")
    ):
        raise UsageError(f"{files[0]}: it is not a gpudoctor report, and holds no GPU output")
    if form == "table" and not report.evidence.only_text:
        tell(escape_control(f"From a report saved at {report.time}."))
    output.deliver(report)
    return report.exit_code


def _chunks(source: IO[bytes], name: str) -> Iterator[bytes]:
    """With a progress bar on a terminal, once it is clear that there is much to read."""
    size, done = os.fstat(source.fileno()).st_size, 0
    with ExitStack() as shown:
        bar = None
        while chunk := source.read(CHUNK):
            yield chunk
            done += len(chunk)
            packed_and_large = name.endswith(".gz") and size > _LONG_READ // 16
            if bar is None and (done > _LONG_READ or packed_and_large) and sys.stderr.isatty():
                bar = shown.enter_context(
                    click.progressbar(
                        iter(int, 1) if not size else None,  # a pipe has no known end
                        length=size or None,
                        label=f"Reading {escape_control(name)}",
                        item_show_func=lambda count: (count and f"{count >> 20:,} MiB") or None,
                        file=sys.stderr,
                    )
                )
            if bar:
                bar.update(done - bar.pos, done)
            if source.isatty():
                return  # its Ctrl-D has been read, and does not come again
