"""Which copies of the toolkit's libraries the job's interpreter has, and which it loads."""

from __future__ import annotations

import os
import sys
from glob import escape, glob

from gpudoctor.probes.libraries import loaded_paths
from gpudoctor.probes.records import TorchBuild

_NAMES = (
    "libcudnn",
    "libcublas",
    "libnccl.",
    "libnvJitLink",
    "libcusparse",
    "libnvrtc",
    "libcudart",
)


def loaded(build: TorchBuild) -> None:
    build.libraries = loaded_libraries()


def loaded_libraries() -> list[str]:
    return loaded_paths(_NAMES)


def rival_libraries() -> list[str]:
    """Files that the loader may take in place of those that came with the job's wheels."""
    own = {
        os.path.basename(path): os.path.realpath(path)
        for folder in sys.path
        for place in ("nvidia/*/lib", "torch/lib")
        for path in glob(os.path.join(escape(folder), place, "lib*.so.*"))
        if os.path.basename(path).startswith(_NAMES)
    }
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [os.path.join(folder, name) for folder in folders for name in sorted(own)]
    paths += os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return [
        path
        for path in paths
        if os.path.exists(path)
        and os.path.basename(path).startswith(_NAMES)
        and os.path.realpath(path) not in own.values()
    ]
