"""A tiny Triton kernel. As torch.compile does, it needs a C compiler, Python.h and ptxas."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl


@triton.jit
def _square(address):  # type: ignore[no-untyped-def]  # Triton gives annotations a meaning
    places = address + tl.program_id(0) * 64 + tl.arange(0, 64)
    values = tl.load(places)
    tl.store(places, values * values)


def square(values: Any) -> Any:
    """In place. The number of values is a multiple of 64."""
    _square[(values.numel() // 64,)](values)
    return values
