"""A stand-in for nvidia-cuda-mps-control. It notes each daemon's PID and GPUs in the machine."""

import os
import sys
import time
from pathlib import Path

pipes = Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
running = pipes / "running"
if sys.argv[1:] == ["-f"]:
    with open(Path(os.environ["FAKE_MACHINE"]) / "daemons", "a") as log:
        log.write(f"{os.getpid()} {pipes} {os.environ['CUDA_VISIBLE_DEVICES']}\n")
    (pipes / "control").touch()
    running.touch()
    while running.exists():
        time.sleep(0.02)
elif not running.exists():
    sys.exit("Cannot find MPS control daemon process")
elif sys.stdin.read() == "quit\n":
    running.unlink()
