"""ctypes bindings for the few libcuda functions that the tests use."""

from __future__ import annotations

import ctypes
import os
import struct
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cache, wraps

from gpudoctor.probes.records import ActiveTest, CudaFailure, Driver, MpsClient, NcclStep
from gpudoctor.workers.server import calling_driver

TYPE_CHECKING = False  # importing `typing` would delay cuInit
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Concatenate, ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T", ActiveTest, Driver, MpsClient, NcclStep)

OUT_OF_MEMORY = 2
_NO_CLUSTERS = (1, 801, 912)  # an invalid value, not supported, an invalid cluster size
# Attributes of a device.
KILOHERTZ, MULTIPROCESSOR_COUNT, INTEGRATED, MAJOR, MINOR = 13, 16, 18, 75, 76
SHARED_PER_MULTIPROCESSOR, SHARED_PER_BLOCK, L2_CACHE_SIZE, MPS_ENABLED = 81, 97, 38, 133
_CLUSTER_DIMENSION = 4  # an attribute of a launch
_NON_BLOCKING = 1  # a stream that does not wait for the default one
THREADS_PER_BLOCK = 256  # with 128, starting blocks limits an H200 to 70% of its bandwidth

# The suffixes matter: the bare names of the memory calls take 32-bit pointers.
_SIGNATURES: dict[str, list[type]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetUuid": [c_void_p, c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDeviceGetPCIBusId": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuDevicePrimaryCtxRelease": [c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuEventElapsedTime": [POINTER(ctypes.c_float), c_void_p, c_void_p],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuLibraryLoadData": [POINTER(c_void_p), c_char_p, *[c_void_p, c_void_p, c_uint] * 2],
    "cuLibraryGetModule": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
    "cuStreamCreate": [POINTER(c_void_p), c_uint],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, c_void_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuLaunchKernelEx": [c_char_p, c_void_p, c_void_p, c_void_p],
    "cuMemGetInfo_v2": [POINTER(c_size_t), POINTER(c_size_t)],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemHostAlloc": [POINTER(c_void_p), c_size_t, c_uint],
    "cuMemFreeHost": [c_void_p],
    "cuDeviceCanAccessPeer": [POINTER(c_int), c_int, c_int],
    "cuCtxEnablePeerAccess": [c_void_p, c_uint],
    "cuCtxDisablePeerAccess": [c_void_p],
    "cuMemcpyPeer": [c_uint64, c_void_p, c_uint64, c_void_p, c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemsetD8_v2": [c_uint64, c_ubyte, c_size_t],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
}
_compiled: dict[str, c_void_p] = {}  # libraries, by their PTX


class CudaError(Exception):
    def __init__(self, call: str, code: int | None, name: str) -> None:
        self.call, self.code, self.name = call, code, name


def reports_failure(probe: Callable[Concatenate[T, P], None]) -> Callable[Concatenate[T, P], None]:
    """Turn a CUDA error that ends a probe into its `failure` reading."""

    @wraps(probe)
    def guarded(readings: T, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            probe(readings, *arguments, **keywords)
        except CudaError as error:
            readings.failure = CudaFailure(call=error.call, code=error.code, name=error.name)

    return guarded


@cache
def library() -> ctypes.CDLL:
    calling_driver("dlopen libcuda.so.1")
    try:
        return ctypes.CDLL("libcuda.so.1")  # plain libcuda.so may be the toolkit's stub
    except OSError as error:
        raise CudaError("dlopen", None, str(error)) from None


def newest(name: str) -> str:
    return f"{name}_v2" if hasattr(library(), f"{name}_v2") else name


def call(name: str, *arguments: object) -> None:
    function = getattr(library(), name, None)
    shown = name.removesuffix("_v2")
    if function is None:
        raise CudaError(shown, None, "no such function in libcuda")
    function.argtypes = _SIGNATURES[name]
    calling_driver(shown)
    if code := function(*arguments):
        text = c_char_p()
        library().cuGetErrorName(code, byref(text))
        raise CudaError(shown, code, (text.value or b"an unnamed error").decode())


def ask_int(name: str, *arguments: object) -> int:
    answer = c_int()
    call(name, byref(answer), *arguments)
    return answer.value


def ask_text(name: str, device: int) -> str:
    text = ctypes.create_string_buffer(256)
    call(name, text, len(text), device)
    return text.value.decode(errors="replace")


def allocate(size: int) -> int:
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), size)
    return address.value


def free_bytes() -> int:
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def upload(address: int, data: bytes) -> None:
    call("cuMemcpyHtoD_v2", address, data, len(data))


def download(address: int, size: int) -> bytes:
    data = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", data, address, size)
    return data.raw


def new_stream() -> c_void_p:
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), _NON_BLOCKING)
    return stream


def compile_ahead(ptx: str) -> None:
    """It needs no context, but CUDA 12. Whatever fails here is left for `load_module` to meet."""
    compiled = c_void_p()
    with suppress(CudaError):
        call("cuLibraryLoadData", byref(compiled), ptx.encode(), *(None, None, 0) * 2)
        _compiled[ptx] = compiled


def load_module(ptx: str) -> c_void_p:
    module = c_void_p()
    if compiled := _compiled.get(ptx):
        call("cuLibraryGetModule", byref(module), compiled)
    else:
        call("cuModuleLoadData", byref(module), ptx.encode())
    return module


def find_kernel(module: c_void_p, name: str) -> c_void_p:
    kernel = c_void_p()
    call("cuModuleGetFunction", byref(kernel), module, name.encode())
    return kernel


def launch(
    kernel: c_void_p,
    blocks: int,
    *values: int,
    shared: int = 0,
    stream: c_void_p | None = None,
    cluster: int = 1,
) -> None:
    """Queue it, in clusters of that size if it can be. Every parameter is 64 bits wide."""
    cells = [c_uint64(value) for value in values]
    pointers = (c_void_p * len(cells))(*map(ctypes.addressof, cells))
    shape = (blocks, 1, 1, THREADS_PER_BLOCK, 1, 1)
    if cluster > 1:
        # A CUlaunchAttribute, and the CUlaunchConfig that points at it.
        size = ctypes.create_string_buffer(
            struct.pack("I4x3I52x", _CLUSTER_DIMENSION, cluster, 1, 1)
        )
        queue = stream.value if stream else 0
        config = struct.pack("7IPPI4x", *shape, shared, queue, ctypes.addressof(size), 1)
        try:
            return call("cuLaunchKernelEx", config, kernel, pointers, None)
        except CudaError as error:
            if error.code not in _NO_CLUSTERS:
                raise
    return call("cuLaunchKernel", kernel, *shape, shared, stream, pointers, None)


@cache
def read_kernel(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), "kernels", f"{name}.ptx")
    with open(path, encoding="utf-8") as source:
        return source.read()


class Event:
    """A moment by the GPU's own clock, which a busy host cannot slow down."""

    def __init__(self, stream: c_void_p | None = None) -> None:
        self._handle, self._stream = c_void_p(), stream
        call("cuEventCreate", byref(self._handle), 0)

    def record(self) -> None:
        call("cuEventRecord", self._handle, self._stream)

    def wait(self) -> None:
        call("cuEventSynchronize", self._handle)

    def seconds_since(self, earlier: Event) -> float:
        milliseconds = ctypes.c_float()
        call("cuEventElapsedTime", byref(milliseconds), earlier._handle, self._handle)
        return max(milliseconds.value / 1000, 1e-6)


class Stopwatch:
    def __init__(self, stream: c_void_p | None = None) -> None:
        self._begin, self._end = Event(stream), Event(stream)

    def start(self) -> None:
        self._begin.record()

    def stop(self) -> float:
        """Wait for the queued work, and return the seconds that it took."""
        self._end.record()
        call("cuCtxSynchronize")
        return self._end.seconds_since(self._begin)


class Context:
    """The primary context of one device, and the kernels loaded into it."""

    def __init__(self, ordinal: int) -> None:
        self.device, self.handle = ask_int("cuDeviceGet", ordinal), c_void_p()
        self._modules: dict[str, c_void_p] = {}
        self._kernels: dict[str, c_void_p] = {}
        call("cuDevicePrimaryCtxRetain", byref(self.handle), self.device)

    def enter(self) -> Context:
        """Make it current. Each request has a new thread, and so must do this."""
        call("cuCtxSetCurrent", self.handle)
        return self

    def release(self) -> None:
        call(newest("cuDevicePrimaryCtxRelease"), self.device)

    def kernel(self, file: str, name: str) -> c_void_p:
        """From kernels/`file`.ptx."""
        if file not in self._modules:
            self._modules[file] = load_module(read_kernel(file))
        if name not in self._kernels:
            self._kernels[name] = find_kernel(self._modules[file], name)
        return self._kernels[name]

    def launch(self, file: str, name: str, threads: int, *values: int) -> None:
        launch(self.kernel(file, name), -(-threads // THREADS_PER_BLOCK), *values)
