"""Starting NVML while pynvml loads, which takes 0.1 s where its bytecode is not cached."""

from __future__ import annotations

import ctypes
from contextlib import suppress

from gpudoctor.probes.records import Driver
from gpudoctor.workers.server import calling, calling_driver


def start(driver: Driver) -> None:
    code = 0
    calling_driver("nvmlInit")
    with suppress(OSError, AttributeError):  # pynvml meets the same, and has a code for it
        code = ctypes.CDLL("libnvidia-ml.so.1").nvmlInitWithFlags(0)
    calling("loading pynvml")
    from gpudoctor.probes.nvml import binding, inventory  # noqa: F401

    inventory.describe_driver(driver, code)
