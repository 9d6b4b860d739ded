"""gpudoctor explain"""

import os
import sys

import click

from gpudoctor.cli.options import FILE
from gpudoctor.cli.output import Output, output_options, tell
from gpudoctor.cli.progress import reading_bar
from gpudoctor.logs.explainer import Explainer
from gpudoctor.model.errors import UsageError
from gpudoctor.text.terminal import escape_control


@click.command("explain")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=FILE)
@output_options
def command(files: tuple[str, ...], form: str, reports: tuple[str, ...], redact: bool) -> int:
    """Name the fault in logs, pasted output or a saved report. It needs no GPU.

    Several files, a folder or an archive are judged together. Without a file, standard input is
    read. Exits 1 if it finds an error, 0 if not, 2 on unreadable input, and 3 if something failed
    for another reason or the text shows nothing of a GPU or a job.
    """
    output = Output(form, reports, redact)
    explainer = Explainer(output.redactor.learn_from_log if output.redactor else None)
    files = files or ("-",)
    output.spare("one of the inputs", *(0 if file == "-" else file for file in files))
    if sys.stdin and sys.stdin.isatty() and "-" in files:
        tell("Paste the text, then press Ctrl-D on a line of its own.")
    for file in dict.fromkeys(files):
        try:
            _add(explainer, file)
        except (UsageError, OSError) as error:
            why = f"cannot read it: {error.strerror}" if isinstance(error, OSError) else error
            raise UsageError(f"{'standard input' if file == '-' else file}: {why}") from None
    output.spare("one of the inputs", *explainer.files_in_folders)
    report = explainer.report()
    text = report.evidence.text
    says_nothing = text and text.alone and not (text.recognised or report.findings)
    if says_nothing and len(files) == 1 and files[0].endswith(".json"):
        raise UsageError(f"{files[0]}: it is not a gpudoctor report, and holds no GPU output")
    if form == "table" and not report.evidence.only_text:
        tell(escape_control(f"From a report saved at {report.time}."))
    output.deliver(report, is_live=False)
    return report.exit_code


def _add(explainer: Explainer, file: str) -> None:
    is_input = file == "-"
    if is_input and sys.stdin is None:
        raise UsageError("it is closed")
    if not is_input and os.path.isdir(file):
        explainer.add_folder(file)
        return
    with (
        open(0 if is_input else file, "rb", closefd=not is_input) as source,
        reading_bar(source, file) as progress,
    ):
        explainer.add("" if is_input else file, source, progress)
