"""A script that runs a private MPS daemon for as long as its input is open.

It prints the daemon's folder once that answers, and closes its output once all of it has gone.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time

_PR_SET_NAME = 15
_LONGEST_FOLDER = 50  # a socket's whole path may have only 107 bytes


def _tell(control: str, command: str) -> bool:
    said = subprocess.run([control], input=f"{command}\n".encode(), capture_output=True)
    return said.returncode == 0


def _keep(control: str, folder: str) -> None:
    os.environ |= {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
    nothing = subprocess.DEVNULL
    with subprocess.Popen([control, "-f"], stdin=nothing, stdout=nothing) as daemon:
        try:
            while daemon.poll() is None and not _tell(control, "get_server_list"):
                time.sleep(0.02)
            if daemon.poll() is None:
                os.write(1, os.fsencode(f"{folder}\n"))
                sys.stdin.buffer.read()
        finally:
            # This waits for any client that is left, where a signal would break it.
            if not _tell(control, "quit"):
                daemon.kill()


def main(control: str) -> None:
    if os.fork():  # the job must not find a child that it never started
        return
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"gpudoctor-mps")
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler sends it to the ranks too
    parent = tempfile.gettempdir()
    parent = parent if len(parent) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="gpudoctor-mps-", dir=parent) as folder:
        _keep(control, folder)


if __name__ == "__main__":
    main(sys.argv[1])
