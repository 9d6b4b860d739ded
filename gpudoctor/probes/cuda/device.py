"""The steps of the quick test. The parent looks at the GPU again between them."""

import ctypes

from gpudoctor.probes.cuda.api import (
    INTEGRATED,
    Context,
    ask_int,
    ask_text,
    call,
    library,
    newest,
    reports_failure,
)
from gpudoctor.probes.cuda.compute import copy_both_ways, known_answers
from gpudoctor.probes.cuda.memory import MemoryTest
from gpudoctor.probes.libraries import loaded_path
from gpudoctor.workers.server import put

contexts: dict[int, Context] = {}


@reports_failure
def start() -> None:
    """Initialise CUDA and list its devices. This makes no context."""
    library()
    put(cuda_library=loaded_path("libcuda.so"))
    call("cuInit", 0)
    put(cuda_devices=[_describe(ordinal) for ordinal in range(ask_int("cuDeviceGetCount"))])


@reports_failure
def open_and_compute(ordinal: int) -> None:
    contexts[ordinal] = Context(ordinal)
    context = contexts[ordinal].enter()
    put(copy=copy_both_ways())
    put(compute=known_answers(context))


@reports_failure
def sweep(ordinal: int, limit: int | None, spare: int) -> None:
    test = MemoryTest(contexts[ordinal].enter(), limit, spare)
    test.pattern_and_inverse()
    put(memory=test.result())


@reports_failure
def close(ordinal: int) -> None:
    """Give back the context and all its memory, without waiting for the worker's other GPUs."""
    if context := contexts.pop(ordinal, None):
        context.release()


def _describe(ordinal: int) -> dict[str, object]:
    device = ask_int("cuDeviceGet", ordinal)
    uuid = ctypes.create_string_buffer(16)
    call(newest("cuDeviceGetUuid"), uuid, device)
    return {
        "uuid": uuid.raw.hex(),
        "name": ask_text("cuDeviceGetName", device),
        "pci": ask_text("cuDeviceGetPCIBusId", device).lower(),
        "integrated": bool(ask_int("cuDeviceGetAttribute", INTEGRATED, device)),
    }
