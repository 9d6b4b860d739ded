"""Having torch record the stack of each allocation, unless the job records its own history."""

from __future__ import annotations

from typing import Any

SWITCHES = ("_record_memory_history_impl", "_record_memory_history_legacy")


class History:
    def __init__(self, torch: Any) -> None:
        self._memory = torch.cuda.memory
        self._record = getattr(self._memory, SWITCHES[0], None)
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
        return self._memory._snapshot()["segments"] if self._record else None
