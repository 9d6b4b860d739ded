"""One NCCL rank, through NCCL's C API. The parent takes all ranks through each step together."""

import ctypes
import time
from array import array
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from gpudoctor.probes.cuda import api as cuda
from gpudoctor.probes.cuda.copies import first_difference
from gpudoctor.probes.records import NcclStep
from gpudoctor.workers.server import calling, calling_driver

_INT32, _SUM = 2, 0
_NOT_READY, _IN_PROGRESS = 600, 7
_PERIOD, _REPEATS = 1021, 1024  # 4 MiB, enough to leave the protocols for tiny messages
_BANDWIDTH_SIZE, _BANDWIDTH_TRIES = 256 << 20, 4


class _UniqueId(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 128),)  # passed by value, and full of NULs


class _Rank:
    library: ctypes.CDLL
    context: cuda.Context
    communicator = c_void_p()
    number = count = 0


@cuda.reports_failure
def start(step: NcclStep, library: str, ordinal: int, makes_id: bool) -> None:
    calling("dlopen libnccl")
    _Rank.library = ctypes.CDLL(library)
    cuda.call("cuInit", 0)
    _Rank.context = cuda.Context(ordinal).enter()
    if makes_id:
        unique = _UniqueId()
        _call("ncclGetUniqueId", byref(unique))
        step.unique_id = bytes(unique).hex()


@cuda.reports_failure
def join(step: NcclStep, unique_id: str, number: int, count: int) -> None:
    _Rank.context.enter()
    _Rank.number, _Rank.count = number, count
    unique = _UniqueId.from_buffer_copy(bytes.fromhex(unique_id))
    _call("ncclCommInitRank", byref(_Rank.communicator), count, unique, number)


@cuda.reports_failure
def barrier(step: NcclStep) -> None:
    step.wrong_element = _checked_sum([1], repeats=1)


@cuda.reports_failure
def all_reduce(step: NcclStep) -> None:
    step.wrong_element = _checked_sum(list(range(1, _PERIOD + 1)), _REPEATS)


@cuda.reports_failure
def bandwidth(step: NcclStep) -> None:
    _Rank.context.enter()
    buffer = cuda.allocate(_BANDWIDTH_SIZE)
    stopwatch, times = cuda.Stopwatch(), []
    for _ in range(_BANDWIDTH_TRIES):
        stopwatch.start()
        _enqueue(buffer, buffer, _BANDWIDTH_SIZE)
        times.append(stopwatch.stop())
    # As nccl-tests defines it, so that the figure compares with the link's speed.
    step.bus_bandwidth = _BANDWIDTH_SIZE / min(times) * 2 * (_Rank.count - 1) / _Rank.count


def _checked_sum(values: list[int], repeats: int) -> int | None:
    """The first wrong element. Each rank sends its own multiple, so a missing one shows."""

    def scaled(factor: int) -> bytes:
        return array("i", [value * factor for value in values]).tobytes() * repeats

    _Rank.context.enter()
    sent, expected = scaled(_Rank.number + 1), scaled(_Rank.count * (_Rank.count + 1) // 2)
    source, result = cuda.allocate(len(sent)), cuda.allocate(len(sent))
    cuda.upload(source, sent)
    cuda.call("cuMemsetD8_v2", result, 0xFF, len(sent))
    _enqueue(source, result, len(sent))
    _wait()
    wrong = first_difference(expected, cuda.download(result, len(sent)))
    return None if wrong is None else wrong // 4


def _enqueue(source: int, result: int, size: int) -> None:
    addresses = (c_uint64(source), c_uint64(result))
    _call("ncclAllReduce", *addresses, c_size_t(size // 4), _INT32, _SUM, _Rank.communicator, None)


def _wait() -> None:
    """Success so far means only that it is queued. A lost peer shows as an asynchronous error."""
    calling_driver("cuStreamQuery")
    state = c_int()
    while cuda.library().cuStreamQuery(None) == _NOT_READY:
        _Rank.library.ncclCommGetAsyncError(_Rank.communicator, byref(state))
        if state.value not in (0, _IN_PROGRESS):
            raise _error("ncclAllReduce", state.value)
        time.sleep(0.001)
    cuda.call("cuCtxSynchronize")


def _call(name: str, *arguments: object) -> None:
    calling(name)
    if code := getattr(_Rank.library, name)(*arguments):
        raise _error(name, code)


def _error(name: str, code: int) -> cuda.CudaError:
    describe = _Rank.library.ncclGetErrorString
    describe.restype = ctypes.c_char_p
    return cuda.CudaError(name, code, describe(code).decode().partition(" (run with")[0])
