"""A job on the fake driver with threads and workers named as torch names them. Prints its PID.

Its argument is what it does: train, serve (no backward passes), stick, or contexts (in workers).
All end when standard input closes.
"""

import ctypes
import os
import sys
import threading
import time

mode = sys.argv[1]


def name(text):
    ctypes.CDLL(None).prctl(15, text.encode())


def use_the_gpu():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0


def decode():
    while mode in ("train", "serve"):
        pass


def backward():
    name("pt_autograd_0")
    while mode == "train":
        time.sleep(0.2)
    threading.Event().wait()


for _ in range(2 if mode == "contexts" else 1):
    ready, tell = os.pipe()
    if not os.fork():
        name("pt_data_worker")
        if mode == "contexts":
            use_the_gpu()
        os.write(tell, b".")
        threading.Thread(target=decode, daemon=True).start()
        sys.stdin.read()
        os._exit(0)
    os.read(ready, 1)
use_the_gpu()
threading.Thread(target=backward, daemon=True).start()
print(os.getpid(), flush=True)
sys.stdin.read()
