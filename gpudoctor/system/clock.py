"""The time as reports write it, and a limit on work that cannot be interrupted."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def now_text() -> str:
    return time_text(time.time())


def time_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def epoch_seconds(text: str | None) -> float | None:
    from datetime import datetime  # a check never needs it

    try:
        return datetime.strptime(text or "", "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except (ValueError, OverflowError):
        return None


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """None if it takes longer. Its thread is left behind, and may be stuck in the kernel."""
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(seconds)
    return results[0] if results else None
