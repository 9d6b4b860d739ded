"""Diagnose and repair NVIDIA GPUs on Linux.

The names in `__all__` are the whole public API. Importing this loads no driver and no torch.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Finding", "Report", "UsageError", "__version__", "check"]

# Imported on first use: the command starts its workers before it loads the model.
if TYPE_CHECKING:
    from gpudoctor.api import check
    from gpudoctor.model.errors import UsageError
    from gpudoctor.model.report import Finding, Report

_HOMES = {
    "check": "api",
    "UsageError": "model.errors",
    "Finding": "model.report",
    "Report": "model.report",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpudoctor' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"gpudoctor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
