"""The report that the Python API returns. The model's own class knows nothing of tables."""

from typing import Any

from gpudoctor.model import report as model


class Report(model.Report):
    """The result of a check. Printing it gives the table that the command prints."""

    def __str__(self) -> str:
        from gpudoctor.report.formats.table import render_table

        return render_table(self).rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython's and Jupyter's hook."""
        printer.text(str(self))


def printable(report: model.Report) -> Report:
    return Report(**vars(report))
