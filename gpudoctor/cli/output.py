"""The options that say where a report goes, and in what form."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpudoctor.model.errors import UsageError
from gpudoctor.report.files import check_writable, write_file

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

F = TypeVar("F", bound=Callable[..., Any])
_FORMATS = ("table", "json")


def output_options(command: F) -> F:
    command = click.option(
        "--report",
        "reports",
        multiple=True,
        metavar="FORMAT:PATH",
        help="Also write the report to a file, as in json:report.json. Repeatable.",
    )(command)
    return click.option(
        "--format",
        "form",
        type=click.Choice(_FORMATS, case_sensitive=False),
        default="table",
        help="What goes to standard output.  [default: table]",
    )(command)


def wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return bool(sys.stdout and sys.stdout.isatty()) and not plain


def emit(text: str) -> None:
    """Write to standard output. A reader that has gone, as `head` does, changes no exit code."""
    try:
        click.echo(text, nl=False, color=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise UsageError(f"cannot write to standard output: {error.strerror}") from None


def complain(error: Exception) -> None:
    from gpudoctor.report.text import inert

    cause = str(error) if isinstance(error, UsageError) else f"gpudoctor itself failed: {error!r}"
    with suppress(OSError):
        click.echo(f"Error: {inert(cause)}", err=True)


class Output:
    def __init__(self, form: str, reports: tuple[str, ...]) -> None:
        self._form = form
        self._files = [_destination(text) for text in reports]

    def prepare(self) -> None:
        """Do the slow imports now, while there is nothing else to do."""
        if self._form == "table":
            import gpudoctor.report.table  # noqa: F401

    def deliver(self, report: "Report") -> None:
        """One destination that fails does not cost the others their copy."""
        problems = []
        for form, path in self._files:
            try:
                write_file(path, _render(report, form, colour=False))
            except OSError as error:
                problems.append(f"cannot write {path!r}: {error.strerror}")
        emit(_render(report, self._form, wants_colour()))
        if problems:
            raise UsageError(f"--report: {'; '.join(problems)}")


def _destination(text: str) -> tuple[str, str]:
    form, _, path = text.partition(":")
    if form.lower() not in _FORMATS or not path:
        choices = " or ".join(f"{name}:PATH" for name in _FORMATS)
        raise UsageError(f"--report: {text!r} should be {choices}")
    path = os.path.expanduser(path)  # the shell leaves a ~ after a colon alone
    check_writable(path)
    return form.lower(), path


def _render(report: "Report", form: str, colour: bool) -> str:
    if form == "json":
        return json.dumps(report.to_dict(), indent=2) + "\n"
    from gpudoctor.report.table import render_table

    return render_table(report, colour)
