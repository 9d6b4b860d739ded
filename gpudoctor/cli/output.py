"""The options that say where a report goes, and in what form."""

import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

import click

from gpudoctor.cli.options import bundle
from gpudoctor.model.errors import UsageError
from gpudoctor.report import formats
from gpudoctor.system.files import check_writable, write_file

if TYPE_CHECKING:
    from gpudoctor.model.fleet import FleetReport
    from gpudoctor.model.report import Report

output_options = bundle(
    click.option(
        "--format",
        "form",
        type=click.Choice(formats.FORMATS, case_sensitive=False),
        default="table",
        help="What goes to standard output.  [default: table]",
    ),
    click.option(
        "--report",
        "reports",
        multiple=True,
        metavar="FORMAT:PATH",
        help="Also write the report to a file, as in json:report.json. Repeatable.",
    ),
)


def wants_colour(on_stderr: bool = False) -> bool:
    stream = sys.stderr if on_stderr else sys.stdout
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return bool(stream and stream.isatty()) and not plain


def emit(text: str) -> None:
    """Write to standard output. A reader that has gone, as `head` does, changes no exit code."""
    try:
        click.echo(text, nl=False, color=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise UsageError(f"cannot write to standard output: {error.strerror}") from None


def tell(*lines: str) -> None:
    """Write to standard error, if it is still there."""
    with suppress(OSError):
        click.echo("\n".join(lines), err=True)


def complain(error: Exception) -> None:
    from gpudoctor.text.terminal import escape_control

    cause = str(error) if isinstance(error, UsageError) else f"gpudoctor itself failed: {error!r}"
    tell(f"Error: {escape_control(cause)}")


class Output:
    def __init__(self, form: str, reports: tuple[str, ...], lazily: bool = False) -> None:
        """Refuses a bad format or path now. With `lazily`, a missing extra waits for `prepare`."""
        self._form = form
        self._files = [_destination(text) for text in reports]
        self._forms = {form, *(kind for kind, _ in self._files)}
        for kind in () if lazily else self._forms:
            formats.load(kind)

    def prepare(self) -> None:
        """Do the slow imports, while the driver starts."""
        for form in self._forms:
            formats.load(form)
        if "table" in self._forms:  # needed last, so it can load while the driver answers
            threading.Thread(target=import_module, args=["tabulate"], daemon=True).start()

    def deliver(self, report: "Report | FleetReport", to_stderr: bool = False) -> None:
        """One destination that fails does not cost the others their copy."""
        problems, texts = [], {form: formats.render(report, form) for form in self._forms}
        for form, path in self._files:
            try:
                write_file(path, click.unstyle(texts[form]))
            except OSError as error:
                problems.append(f"cannot write {path!r}: {error.strerror}")
        text = texts[self._form]
        if not wants_colour(to_stderr):
            text = click.unstyle(text)
        tell(text.removesuffix("\n")) if to_stderr else emit(text)
        if problems:
            raise UsageError(f"--report: {'; '.join(problems)}")


def _destination(text: str) -> tuple[str, str]:
    form, _, path = text.partition(":")
    if form.lower() not in formats.FORMATS or not path:
        choices = ", ".join(formats.FORMATS)
        raise UsageError(f"--report: {text!r} should be like json:PATH; the formats are {choices}")
    path = os.path.expanduser(path)  # the shell leaves a ~ after a colon alone
    check_writable(path)
    return form.lower(), path
