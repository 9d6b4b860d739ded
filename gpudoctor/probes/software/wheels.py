"""Which wheels the job's interpreter has, and the nvcc that it would build with."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from glob import escape, glob
from importlib import metadata

from gpudoctor.probes.records import Software
from gpudoctor.workers.server import calling

_OF_GPUS = ("nvidia-", "jax", "tensorflow", "cupy", "onnxruntime")


def read(software: Software) -> None:
    calling("listing the wheels")
    # Their folders' names are enough, and reading each one's metadata is slow.
    folders = (
        path for place in sys.path for path in glob(os.path.join(escape(place), "*.dist-info"))
    )
    names = {os.path.basename(path).partition("-")[0].lower().replace("_", "-") for path in folders}
    software.wheels = sorted(name for name in names if name.startswith(_OF_GPUS))
    if "torch" in names:
        with suppress(metadata.PackageNotFoundError):
            needs = "\n".join(metadata.requires("torch") or [])
            pin = re.search(r"^(?:pytorch[-_])?triton[ (]*==(\d[\d.]*\d)", needs, re.M)
            software.triton_pin = pin[1] if pin else None
    _read_nvcc(software)


def _read_nvcc(software: Software) -> None:
    """torch.utils.cpp_extension looks in these places, in this order."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    calling("asking nvcc for its version")
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([nvcc, "--version"], capture_output=True, timeout=5).stdout
        if release := re.search(rb"release (\d+\.\d+)", said):
            software.nvcc, software.nvcc_version = nvcc, release[1].decode()
