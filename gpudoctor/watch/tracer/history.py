"""Having torch record the stack of each allocation, unless the job records its own history."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SWITCHES = ("_record_memory_history_impl", "_record_memory_history_legacy")


class History:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._record = getattr(torch.cuda.memory, SWITCHES[0], None)
        self._is_on: bool | None = None

    def switch(self, is_on: bool) -> None:
        # With enabled=None, a thread that is allocating just then could call a null pointer.
        if self._record and is_on != self._is_on:
            self._record(enabled="state", context="state" if is_on else None, stacks="python")
            self._is_on = is_on

    def give_up(self) -> None:
        if self._record and self._is_on is not None:
            self.switch(False)
            self._record(enabled=None)
        self._record = None

    def segments(self) -> list[Any] | None:
        """None once it has given up, because a snapshot of the job's history can take minutes."""
        if not self._record:
            return None
        with _without_lazy_imports(self._torch):
            return list(self._torch.cuda.memory._snapshot()["segments"])


@contextmanager
def _without_lazy_imports(torch: Any) -> Iterator[None]:
    """A snapshot looks for torch._inductor, whose import fails if two threads are in it."""
    lazily, ours = torch.__getattr__, threading.get_ident()

    def for_other_threads(name: str) -> object:
        if threading.get_ident() == ours:
            raise AttributeError(name)
        return lazily(name)

    torch.__getattr__ = for_other_threads
    try:
        yield
    finally:
        torch.__getattr__ = lazily
