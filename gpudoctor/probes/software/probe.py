"""What it takes to try one package."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gpudoctor.probes.records import Package

if TYPE_CHECKING:
    from collections.abc import Callable


class Probe(NamedTuple):
    # Runs a real operation on the one device, and says by what share its result is off. It raises
    # rather than fall back to the CPU.
    deviation: Callable[[], float] = lambda: float("nan")
    describe: Callable[[Package], None] = lambda _: None  # once it is imported; it makes no context
    early: tuple[str, ...] = ()  # the modules that it needs, and that do not start CUDA
    module: str | None = None  # what to import, if not the package itself
