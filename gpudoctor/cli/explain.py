"""gpudoctor explain"""

import sys

import click

from gpudoctor.cli.output import Output, output_options
from gpudoctor.diagnosis.verdict import diagnose
from gpudoctor.model.errors import UsageError
from gpudoctor.parse.saved_report import NotAReport, parse_report
from gpudoctor.report.text import inert

_LARGEST = 64 << 20
_UNKNOWN = 3


@click.command("explain")
@click.argument("file", default="-")
@output_options
def command(file: str, form: str, reports: tuple[str, ...]) -> int:
    """Diagnose a saved report again, on any machine.

    FILE comes from `gpudoctor check --report json:FILE`. Without it, standard input is read.
    The exit code is the check's.
    """
    output = Output(form, reports)
    name = "standard input" if file == "-" else file
    try:
        report = diagnose(parse_report(_read(file)))
    except UsageError as error:
        if not isinstance(error, NotAReport) or file.lower().endswith(".json"):
            raise UsageError(f"{name}: {error}") from None
        hint = "Save one with `gpudoctor check --report json:report.json`."
        click.echo(inert(f"unknown: {name}: {error}. {hint}"), err=True)
        return _UNKNOWN
    if form == "table":
        click.echo(inert(f"From a report saved at {report.time}."), err=True)
    output.deliver(report)
    return report.exit_code


def _read(file: str) -> bytes:
    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("name a saved report, or pipe one in")
    try:
        with click.open_file(file, "rb") as source:
            data: bytes = source.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise UsageError("it is far too large to be a report")
    return data
