"""The one way to call NVML: name the call first, and never turn a failure into a number."""

from __future__ import annotations

from functools import cache, wraps

import pynvml

from gpudoctor.probes.records import Gpu, Reading, Reason, Unavailable
from gpudoctor.workers.server import calling_driver

TYPE_CHECKING = False  # importing `typing` would delay nvmlInit
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Concatenate, ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

NvmlError = pynvml.NVMLError
NOT_FOUND, FUNCTION_NOT_FOUND, GPU_IS_LOST, RESET_REQUIRED = 6, 13, 15, 16
_UNSUPPORTED = (2, 3, NOT_FOUND, FUNCTION_NOT_FOUND, 25, 26)
_ABOUT_THE_GPU = (GPU_IS_LOST, RESET_REQUIRED)
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_REASONS: dict[int, Reason] = {4: "denied", 17: "denied", GPU_IS_LOST: "lost"}


def query(name: str, *arguments: object) -> Any:
    calling_driver(name)
    function = getattr(pynvml, name, None)
    if function is None:  # a binding older than the call
        raise NvmlError(FUNCTION_NOT_FOUND)
    try:
        return function(*arguments)
    except getattr(pynvml, "NVMLLibraryMismatchError", ()):  # its word for some missing calls
        raise NvmlError(FUNCTION_NOT_FOUND) from None


def query_first(names: tuple[str, ...], *arguments: object) -> Any:
    """Try each spelling of a call, the newest first."""
    for name in names[:-1]:
        try:
            return query(name, *arguments)
        except NvmlError as error:
            if not is_unsupported(error):
                raise
    return query(names[-1], *arguments)


def optional(name: str, *arguments: object) -> Any:
    """For a detail of a reading: None if it cannot be had."""
    try:
        return query(name, *arguments)
    except NvmlError as error:
        if error.value in _ABOUT_THE_GPU:
            raise
        return None


def field(device: object, field_id: int, scope: int = 0) -> Any:
    # The call succeeds even when the field fails, and a failed field reads as zero.
    (value,) = query("nvmlDeviceGetFieldValues", device, [(field_id, scope)])
    if value.nvmlReturn:
        raise NvmlError(value.nvmlReturn)
    return getattr(value.value, _FIELD_MEMBERS[value.valueType])


def fields(device: object, wanted: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Those that can be had, by field and scope, in one call."""
    values = optional("nvmlDeviceGetFieldValues", device, wanted) if wanted else None
    return {
        key: int(getattr(value.value, _FIELD_MEMBERS[value.valueType]))
        for key, value in zip(wanted, values or [], strict=False)
        if not value.nvmlReturn
    }


def attempt(read: Callable[[], T]) -> Reading[T]:
    """The reading, or the reason that it could not be taken."""
    try:
        return read()
    except NvmlError as error:
        if error.value in _ABOUT_THE_GPU:
            raise
        return reason(error)


def about_a_gpu(probe: Callable[Concatenate[Gpu, P], None]) -> Callable[Concatenate[Gpu, P], None]:
    """Turn an error that ends a probe into the GPU's `answered` reading."""

    @wraps(probe)
    def guarded(gpu: Gpu, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            probe(gpu, *arguments, **keywords)
        except NvmlError as error:
            gpu.answered = reason(error)

    return guarded


def is_unsupported(error: Any) -> bool:
    return error.value in _UNSUPPORTED


def reason(error: Any) -> Unavailable:
    if is_unsupported(error):
        detail = "the driver or pynvml is too old" if error.value == FUNCTION_NOT_FOUND else ""
        return Unavailable(unavailable="unsupported", detail=detail, code=error.value)
    try:
        detail = str(error).removesuffix(".")  # it is quoted inside our sentences
    except NvmlError:  # the message itself needs the library
        detail = f"NVML error {error.value}"
    kind = _REASONS.get(error.value, "failed")
    return Unavailable(unavailable=kind, detail=detail, code=error.value)


@cache
def initialise() -> None:
    query("nvmlInit")


def handle(index: int, slot: int | None = None) -> object:
    return _gpu_handle(index) if slot is None else _instance_handle(index, slot)


@cache
def _gpu_handle(index: int) -> object:
    initialise()
    return query("nvmlDeviceGetHandleByIndex", index)


@cache
def _instance_handle(index: int, slot: int) -> object:
    return query("nvmlDeviceGetMigDeviceHandleByIndex", _gpu_handle(index), slot)
