"""The output formats by name. Each one's module is imported only when it is wanted."""

import json
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gpudoctor.model.errors import UsageError

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

FORMATS = ("table", "json", "line", "junit", "markdown", "prometheus")


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise UsageError(
            f"{purpose} needs an extra. In gpudoctor's clone: pip install '.[{extra}]'"
        )


def check_available(form: str) -> None:
    if form == "prometheus":
        require_extra("prometheus_client", "prometheus", "the prometheus format")


def prepare(form: str) -> None:
    """Do the slow imports now, while there is nothing else to do."""
    if form != "json":
        import_module(f"gpudoctor.report.formats.{form}")
    if form == "table":
        import_module("tabulate")


def render(report: "Report", form: str) -> str:
    """A table comes with its colours."""
    if form == "json":
        return json.dumps(report.to_dict(), indent=2) + "\n"
    text: str = import_module(f"gpudoctor.report.formats.{form}").render(report)
    return text
