"""Importing pynvml without ctypes.util, which it never uses, and which takes 13 ms."""

import sys
from types import SimpleNamespace


def _find_library(name: str) -> str | None:
    from ctypes.util import find_library

    return find_library(name)


if "ctypes.util" not in sys.modules:
    sys.modules["ctypes.util"] = SimpleNamespace(find_library=_find_library)  # type: ignore[assignment]
    try:
        import pynvml  # noqa: F401
    finally:
        del sys.modules["ctypes.util"]
