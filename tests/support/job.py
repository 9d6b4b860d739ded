"""A GPU job for tests, on the real driver or the fake one. Prints its PIDs, then waits."""

import argparse
import ctypes
import os
import sys
import warnings

parser = argparse.ArgumentParser()
parser.add_argument("--gpu", type=int, default=0)
parser.add_argument("--mib", type=int, default=1024)
parser.add_argument("--leave-mib", type=int, help="fill the GPU but for this much")
parser.add_argument("--workers", type=int, default=0, help="forked children")
parser.add_argument("--detach", action="store_true", help="re-parent the children")
parser.add_argument("--monitor", action="store_true", help="only initialise NVML")
parser.add_argument("--no-context", action="store_true", help="only initialise CUDA")
parser.add_argument("--ignore-term", action="store_true")
parser.add_argument("--name", default="python")
options = parser.parse_args()

ctypes.CDLL(None).prctl(15, options.name.encode())
if options.ignore_term:
    import signal

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.monitor:
    assert ctypes.CDLL("libnvidia-ml.so.1").nvmlInitWithFlags(0) == 0
elif options.no_context:
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
else:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), options.gpu) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    size, free, scratch = options.mib << 20, ctypes.c_size_t(), ctypes.c_size_t()
    if options.leave_mib is not None:
        assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(scratch)) == 0
        size = free.value - (options.leave_mib << 20)
    assert cuda.cuMemAlloc_v2(ctypes.byref(scratch), ctypes.c_size_t(size)) == 0


def wait_for_the_test_to_end():
    sys.stdin.read()
    os._exit(0)


warnings.simplefilter("ignore")  # forking beside CUDA's threads is the point
print(os.getpid(), flush=True)
for _ in range(options.workers):
    if child := os.fork():
        if options.detach:
            os.waitpid(child, 0)
        continue
    if options.detach and os.fork():
        os._exit(0)
    os.write(1, b"%d\n" % os.getpid())
    wait_for_the_test_to_end()
wait_for_the_test_to_end()
