"""Ranks that share a real GPU."""

import glob
import sys
import tempfile

import psutil

from tests.support.driving import COMMAND

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]


def as_ranks(count, *arguments):
    """The command that starts Python with these arguments, as that many ranks on GPU 0."""
    run = [*COMMAND, "run", "--ranks", ",".join("0" * count), "--", sys.executable, *arguments]
    return [*TORCHRUN, f"--nproc-per-node={count}", "--no-python", *run]


def leftovers():
    """The processes and folders of MPS and of its keepers."""
    names = ("nvidia-cuda-mps", "gpudoctor-mps")
    tasks = (one.info for one in psutil.process_iter(["name", "status"]))
    running = [one for one in tasks if one["name"].startswith(names) and one["status"] != "zombie"]
    return running + glob.glob(f"{tempfile.gettempdir()}/gpudoctor-mps-*")
