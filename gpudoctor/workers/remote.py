"""Naming a probe without importing it, which would load the driver's bindings into the parent.

A caller imports the real module under TYPE_CHECKING, and otherwise binds its name to a
`RemoteModule`. So mypy checks each call's arguments, and what it is read into.
"""

from types import SimpleNamespace
from typing import Any


class RemoteModule:
    def __init__(self, name: str) -> None:
        """`name` is within the probes package, as in "cuda.device"."""
        self._module = f"gpudoctor.probes.{name}"

    def __getattr__(self, function: str) -> Any:
        return SimpleNamespace(__module__=self._module, __name__=function)
