"""Known-answer arithmetic that any GPU can run, and then each unit that this one has."""

from __future__ import annotations

import struct
import threading
from ctypes import c_float, c_int32
from functools import cache

from gpudoctor.probes.cuda.api import (
    MULTIPROCESSOR_COUNT,
    THREADS_PER_BLOCK,
    Context,
    allocate,
    ask_int,
    call,
    compile_ahead,
    download,
    read_kernel,
    reports_failure,
)
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.cuda.units.kernel import NEVER_RAN, Chip
from gpudoctor.probes.cuda.units.proof import Proof, sources, work_out_answers
from gpudoctor.probes.records import ActiveTest, ComputeResult
from gpudoctor.workers.server import calling_driver

_ROUNDS = 64
_LANES = 32
_SPREADS = (2, 32, 64)  # blocks for each multiprocessor, in one try after another
_TINY = 2 << 20  # a limit that means a job is at work on the device


@reports_failure
def prepare(test: ActiveTest, ordinal: int) -> None:
    """The host's share of the work, which it can do while the context is being made."""
    chip = Chip(ask_int("cuDeviceGet", ordinal))
    # A library belongs to all the worker's devices, so among several a sick one could hold it up.
    is_alone = ask_int("cuDeviceGetCount") == 1
    kernels = [*sources(chip), read_kernel("compute"), read_kernel("memory")] if is_alone else []
    compilers = [threading.Thread(target=compile_ahead, args=[ptx]) for ptx in kernels]
    for compiler in compilers:
        compiler.start()
    _expected_block()
    work_out_answers(chip)
    for compiler in compilers:
        calling_driver("cuLibraryLoadData")
        compiler.join()


@reports_failure
def set_up(test: ActiveTest, ordinal: int) -> None:
    """Take the device memory that `run` needs, before the free memory is noted."""
    context = contexts[ordinal].enter()
    count = ask_int("cuDeviceGetAttribute", MULTIPROCESSOR_COUNT, context.device)
    _buffer_on(context, _SPREADS[0] * count)
    context.kernel("compute", "known_answer")
    _proof_on(context)


@reports_failure
def run(test: ActiveTest, ordinal: int, limit: int | None) -> None:
    test.compute = every_unit(contexts[ordinal].enter(), brief=limit == _TINY)


def every_unit(context: Context, brief: bool = False) -> ComputeResult:
    result = _known_answers(context)
    result.units = _proof_on(context).run(brief)
    return result


@cache
def _proof_on(context: Context) -> Proof:
    return Proof(context)


@cache
def _buffer_on(context: Context, blocks: int) -> int:
    """The buffer is kept, or a stress test would mistake its allocation for a job's."""
    return allocate(blocks * (len(_expected_block()) + 4))


def _known_answers(context: Context) -> ComputeResult:
    count = ask_int("cuDeviceGetAttribute", MULTIPROCESSOR_COUNT, context.device)
    expected = _expected_block()
    reached: set[int] = set()
    wrong: set[int] = set()
    # CUDA chooses where a block runs, so each reports that. Launch until every SM has had one.
    for blocks in (spread * count for spread in _SPREADS):
        size = blocks * len(expected)
        answers = _buffer_on(context, blocks)
        call("cuMemsetD8_v2", answers, 0xFF, size + 4 * blocks)
        threads = blocks * THREADS_PER_BLOCK
        context.launch("compute", "known_answer", threads, answers, answers + size, _ROUNDS)
        call("cuCtxSynchronize")
        data = download(answers, size + 4 * blocks)
        for block, place in enumerate(struct.unpack_from(f"<{blocks}i", data, size)):
            reached.add(place)
            if not data.startswith(expected, block * len(expected)):
                wrong.add(place)
        reached.discard(NEVER_RAN)  # which the 0xFF fill reads as
        if wrong or len(reached) >= count:
            break
    return ComputeResult(multiprocessors=count, reached=len(reached), wrong=sorted(wrong))


@cache
def _expected_block() -> bytes:
    return b"".join(map(_expected_lane, range(_LANES))) * (THREADS_PER_BLOCK // _LANES)


def _expected_lane(lane: int) -> bytes:
    """compute.ptx, step by step. Rounding a double sum or product to a float is exact here."""
    whole, single, double = lane, 1.0, 1.0
    for _ in range(_ROUNDS):
        whole = (whole * 1664525 + 1013904223) & 0xFFFFFFFF
        whole ^= whole >> 15
        term = c_int32(whole).value
        single = c_float(c_float(single * (-255 / 256)).value + c_float(term).value).value
        double = double * (-255 / 256) + term
    return struct.pack("<Ifd", whole, single, double)
