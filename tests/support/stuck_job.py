"""Three ranks on the fake driver, with a stand-in for NCCL's RAS. Prints the launcher's PID.

Rank 0 serves the status that its argument names, on the socket that NCCL_RAS_ADDR names and the
test has made. All end when standard input closes.
"""

import ctypes
import os
import socket
import subprocess
import sys
import threading
import time

from tests.support.ras import as_json, as_text

mishap, listener, *pids = sys.argv[1:]


def groups():
    step = int(time.monotonic() * 3)
    return {
        "none": [dict.fromkeys(range(3), step)],
        "loader": [{0: 6, 1: 5, 2: 6}],
        "remote": [{0: 6, 1: 6, 2: 6, 3: 5}],
        "skip": [{0: 10, 1: 9, 2: 10}, {0: 1, 1: 2, 2: 1}],
        "kill": [{0: 6, 1: None, 2: 6}],
        "slow": [{0: step, 1: step - 1, 2: step}],
    }[mishap.removeprefix("old-")]


def host(rank):
    return "192.0.2.7" if rank == 3 else "127.0.0.1"


def serve(server):
    everyone = [os.getpid(), *map(int, pids), 4_999_999]
    while True:
        with server.accept()[0] as client, client.makefile("rw") as lines:
            is_old = mishap.startswith("old-")
            if lines.readline() == "set format json\n":
                print("ERROR: Unknown command" if is_old else "OK", file=lines, flush=True)
                lines.readline()
                time.sleep(60 if mishap == "silent" else 0)
                say = as_text if is_old else as_json
                lines.write("{ nonsense" if mishap == "rubbish" else say(groups(), everyone, host))


def start(rank, *others):
    child = subprocess.Popen(
        [sys.executable, "-S", __file__, mishap, listener, *others],
        env=os.environ | {"RANK": str(rank)},
        stdout=subprocess.PIPE,
        pass_fds=[] if rank else [int(listener)],
    )
    assert child.stdout.readline()
    return child


if "RANK" in os.environ:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    if pids:
        server = socket.socket(fileno=int(listener))
        threading.Thread(target=serve, args=[server], daemon=True).start()
else:
    one, two = start(1), start(2)
    start(0, str(one.pid), str(two.pid))
    if mishap.endswith("kill"):
        one.kill()
        one.wait()
print(os.getpid(), flush=True)
sys.stdin.read()
