"""Slow imports, done while a check waits for the driver."""

import threading
from importlib import import_module

_one_at_a_time = threading.Lock()  # two at once only take the interpreter from each other


def import_in_background(name: str) -> None:
    """Whoever imports the module later waits for this to finish."""
    threading.Thread(target=_import, args=[name], daemon=True).start()


def _import(name: str) -> None:
    with _one_at_a_time:
        import_module(name)
