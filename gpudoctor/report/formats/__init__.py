"""The output formats. Each module here is one, with a `render` and a `render_fleet`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from gpudoctor.model.fleet import FleetReport
    from gpudoctor.model.report import Report

# By their files, because importing them would hold up the start of the workers.
FORMATS = sorted(
    name[:-3] for name in os.listdir(__path__[0]) if name.endswith(".py") and name[0].isalpha()
)


class Format(Protocol):
    def render(self, report: "Report") -> str: ...

    def render_fleet(self, report: "FleetReport") -> str: ...


def load(form: str) -> Format:
    """Raises `UsageError` if it needs an extra that is not installed."""
    return cast(Format, import_module(f"{__name__}.{form}"))


def render(report: "Report | FleetReport", form: str) -> str:
    """A table comes with its colours."""
    from gpudoctor.model.report import Report

    if isinstance(report, Report):
        return load(form).render(report)
    return load(form).render_fleet(report)
