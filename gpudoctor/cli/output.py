"""The options that say where a report goes, and in what form."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from gpudoctor.cli.options import bundle
from gpudoctor.model.errors import UsageError
from gpudoctor.report import formats
from gpudoctor.system.files import check_writable, would_replace, write_file
from gpudoctor.system.state import record_files
from gpudoctor.text.terminal import escape_control

if TYPE_CHECKING:
    from gpudoctor.model.fleet import FleetReport
    from gpudoctor.model.report import Report
    from gpudoctor.model.request import Request
    from gpudoctor.report.redaction import Redactor

_BUNDLE = "bundle"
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
        help="Also write the report to a file, as in json:report.json, or bundle:ticket.tar.gz for "
        "a vendor. Repeatable.",
    ),
    click.option("--redact", is_flag=True, help="Drop whatever could name a host or a user."),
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


def tell(*lines: str, end: str = "\n") -> None:
    """Write to standard error, if it is still there."""
    with suppress(OSError):
        click.echo("".join(line + end for line in lines), nl=False, err=True, color=True)


def complain(error: Exception) -> None:
    cause = str(error) if isinstance(error, UsageError) else f"gpudoctor itself failed: {error!r}"
    tell(f"Error: {escape_control(cause)}")


class Output:
    def __init__(self, form: str, reports: Iterable[str], redact: bool, lazily: bool = False):
        """Refuses a bad format or path now. With `lazily`, a missing extra waits for `prepare`."""
        self._form, self.redactor = form, _redactor() if redact else None
        self._files = [_destination(text) for text in reports]
        self._forms = {form, *(kind for kind, _ in self._files)} - {_BUNDLE}
        if not lazily:
            for kind in self._forms:
                formats.load(kind)
        self.spare("the file that standard output goes to", 1)
        self.spare("the file that standard error goes to", 2)

    def spare(self, what: str, *files: str | int | None) -> None:
        """Refuse a report that would replace one of these files, by whatever name."""
        for _, path in self._files:
            if any(file is not None and would_replace(path, file) for file in files):
                raise UsageError(
                    f"--report: {path!r} is {what}, and would be lost; name another file"
                )

    def spare_the_files_of(self, request: "Request") -> None:
        self.spare("the history", request.history)
        for path in record_files(request.history):
            self.spare("the record of failed tests", path)
        self.spare("the policy", request.policy.path if request.policy else None)
        self.spare("the interpreter", request.python)

    def prepare(self) -> None:
        """Do the slow imports, while the driver starts."""
        for form in self._forms:
            formats.load(form)

    def deliver(
        self, report: "Report | FleetReport", to_stderr: bool = False, is_live: bool = True
    ) -> None:
        """Write every destination, even if one of them fails."""
        redactor = self.redactor
        report = redactor.report(report) if redactor else report
        problems, texts = [], {form: formats.render(report, form) for form in self._forms}
        for form, path in self._files:
            try:
                if form == _BUNDLE:
                    from gpudoctor.report.bundle import pack

                    write_file(path, pack(report, is_live, redactor.smi_query if redactor else str))
                else:
                    write_file(path, click.unstyle(texts[form]))
            except OSError as error:
                problems.append(f"cannot write {path!r}: {error.strerror}")
        text = texts[self._form]
        if not wants_colour(to_stderr):
            text = click.unstyle(text)
        if to_stderr:
            tell(text, end="")
        else:
            emit(text)
        if problems:
            raise UsageError(f"--report: {'; '.join(problems)}")


def _redactor() -> "Redactor":
    from gpudoctor.report.redaction import Redactor
    from gpudoctor.system.procfs import read_text, user_name

    # Without a key that stays here, an alias could be matched to a guess at the name.
    key = read_text("/etc/machine-id") or read_text("/proc/sys/kernel/random/boot_id") or ""
    return Redactor(key.encode(), os.environ.get("SUDO_USER") or user_name(os.getuid()))


def _destination(text: str) -> tuple[str, str]:
    form, _, path = text.partition(":")
    if form.lower() not in (*formats.FORMATS, _BUNDLE) or not path:
        choices = ", ".join([*formats.FORMATS, _BUNDLE])
        raise UsageError(f"--report: {text!r} should be like json:PATH; the formats are {choices}")
    path = os.path.expanduser(path)  # the shell leaves a ~ after a colon alone
    check_writable(path)
    return form.lower(), path
