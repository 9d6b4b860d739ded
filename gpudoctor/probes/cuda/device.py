"""Starting CUDA, and a context on each device that the tests then share."""

from __future__ import annotations

import ctypes
from contextlib import suppress

from gpudoctor.probes.cuda.api import (
    INTEGRATED,
    MPS_ENABLED,
    Context,
    CudaError,
    ask_int,
    ask_text,
    call,
    library,
    newest,
    reports_failure,
)
from gpudoctor.probes.libraries import loaded_path
from gpudoctor.probes.records import ActiveTest, CudaDevice, Driver, MpsClient

contexts: dict[int, Context] = {}


@reports_failure
def start(driver: Driver) -> None:
    """Initialise CUDA and list its devices. This makes no context."""
    library()
    driver.cuda_library = loaded_path("libcuda.so")
    call("cuInit", 0)
    driver.cuda_devices = [_describe(ordinal) for ordinal in range(ask_int("cuDeviceGetCount"))]


@reports_failure
def open_context(test: ActiveTest, ordinal: int) -> None:
    contexts[ordinal] = Context(ordinal)


@reports_failure
def close(test: ActiveTest, ordinal: int) -> None:
    """Give back the context and all its memory, without waiting for the worker's other GPUs."""
    if context := contexts.pop(ordinal, None):
        context.release()


@reports_failure
def join_mps(client: MpsClient) -> None:
    """Make a context on the first device. Where no daemon answers, CUDA goes on without MPS."""
    call("cuInit", 0)
    context = Context(0)
    with suppress(CudaError):
        client.joined = bool(ask_int("cuDeviceGetAttribute", MPS_ENABLED, 0))
    context.release()


def _describe(ordinal: int) -> CudaDevice:
    device = ask_int("cuDeviceGet", ordinal)
    uuid = ctypes.create_string_buffer(16)
    call(newest("cuDeviceGetUuid"), uuid, device)
    return CudaDevice(
        uuid=uuid.raw.hex(),
        name=ask_text("cuDeviceGetName", device),
        pci=ask_text("cuDeviceGetPCIBusId", device).lower(),
        integrated=bool(ask_int("cuDeviceGetAttribute", INTEGRATED, device)),
    )
