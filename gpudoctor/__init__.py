"""Diagnose and repair NVIDIA GPUs on Linux.

The names in `__all__` are the whole public API. Importing this loads no driver and no torch.
"""

TYPE_CHECKING = False  # importing `typing` would come before the command can take Ctrl-C quietly

__all__ = [
    "Candidate",
    "Chooser",
    "Finding",
    "Lease",
    "NotEnoughGpusError",
    "Report",
    "UnhealthyError",
    "UsageError",
    "__version__",
    "check",
    "explain",
    "gate",
    "monitor",
    "pick",
    "require_healthy",
]

# Imported on first use: the command starts its workers before it loads the model.
if TYPE_CHECKING:
    from gpudoctor.api.check import check, gate, require_healthy
    from gpudoctor.api.explain import explain
    from gpudoctor.api.monitor import monitor
    from gpudoctor.api.pick import Lease, pick
    from gpudoctor.launch.chooser import Candidate, Chooser
    from gpudoctor.model.errors import NotEnoughGpusError, UnhealthyError, UsageError
    from gpudoctor.model.report import Finding
    from gpudoctor.report.printable import Report
    from gpudoctor.version import __version__

_HOMES = {
    "api.check": ("check", "gate", "require_healthy"),
    "api.explain": ("explain",),
    "api.monitor": ("monitor",),
    "api.pick": ("Lease", "pick"),
    "launch.chooser": ("Candidate", "Chooser"),
    "model.errors": ("NotEnoughGpusError", "UnhealthyError", "UsageError"),
    "model.report": ("Finding",),
    "report.printable": ("Report",),
    "version": ("__version__",),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"gpudoctor.{module}"), name)
    raise AttributeError(f"module 'gpudoctor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
