"""Which copy of a shared library this process really loaded."""

from __future__ import annotations

import os


def loaded_path(name: str) -> str | None:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = (line.split(None, 5)[-1].strip() for line in maps)
        return next((path for path in paths if os.path.basename(path).startswith(name)), None)
