"""Whether a process has started CUDA, or is starting it."""

import os
from contextlib import suppress

_CONTROL_NODES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL


def has_opened_driver(pid: int) -> bool:
    """That is the first thing that cuInit does. If it cannot be seen, it is taken to be so."""
    try:
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{name}") in _CONTROL_NODES:
                    return True
    except OSError:
        return True
    return False
