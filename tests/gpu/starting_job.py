"""The job that a memory test endangers most. Each line of input makes it start once more.

The driver is up already, so it needs only a context, and then asks at once for nearly all the card.
It prints CUDA's codes, waits for another line, and lets go.
"""

import ctypes
import sys

cuda, handle, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
assert cuda.cuInit(0) == 0 and cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0) == 0
size.value = size.value * 9 // 10
print(flush=True)
while sys.stdin.readline():
    context = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) or cuda.cuCtxSetCurrent(handle)
    print(context, cuda.cuMemAlloc_v2(ctypes.byref(handle), size), flush=True)
    sys.stdin.readline()
    cuda.cuDevicePrimaryCtxRelease_v2(0)
    print(flush=True)
