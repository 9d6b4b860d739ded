"""The least that any check of all free memory must do: write it, read it, and find a planted error.

No NVML, no worker, no diagnosis, and only one pattern. `check` is measured against this.
"""

import ctypes
import os
from ctypes import byref, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


context, module, kernel = c_void_p(), c_void_p(), c_void_p()
free, total, memory, faults = c_uint64(), c_uint64(), c_uint64(), c_uint64()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
with open(
    f"{os.path.dirname(__file__)}/../../gpudoctor/probes/cuda/kernels/memory.ptx", "rb"
) as ptx:
    call("cuModuleLoadData", byref(module), ptx.read())
call("cuMemAlloc_v2", byref(faults), c_uint64(32))
call("cuMemsetD8_v2", faults, 0, c_uint64(32))
call("cuMemGetInfo_v2", byref(free), byref(total))
size = free.value - (64 << 20) >> 21 << 21
call("cuMemAlloc_v2", byref(memory), c_uint64(size))
values = (memory, c_uint64(size // 16), c_uint64(1), faults)
pointers = (c_void_p * 4)(*map(ctypes.addressof, values))


def launch(name, bytes_a_thread):
    call("cuModuleGetFunction", byref(kernel), module, name)
    blocks = size // bytes_a_thread // 256
    call("cuLaunchKernel", kernel, blocks, 1, 1, 256, 1, 1, 0, None, pointers, None)


def bad_words():
    launch(b"verify", 32)
    call("cuMemcpyDtoH_v2", byref(total), faults, c_uint64(8))
    return total.value


launch(b"fill", 16)
assert bad_words() == 0, "the memory read back wrong"
call("cuMemsetD8_v2", c_uint64(memory.value + size // 2), 0x77, c_uint64(8))
assert bad_words() == 1, "a planted error was not seen"
call("cuMemFree_v2", memory)
