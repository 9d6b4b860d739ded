"""Giving a pod the node's own driver libraries, without NVIDIA's container runtime.

One broken GPU can keep that runtime from starting any container, and so the agent.
"""

import glob
import os

LINKS = "/run/gpudoctor-driver"
_FOLDERS = (
    "usr/lib64",
    "usr/lib/*-linux-gnu/nvidia/current",
    "usr/lib/*-linux-gnu",
    "usr/lib",
    "lib64",
)


def link_libraries(roots: tuple[str, ...], links: str = LINKS) -> None:
    """Only NVIDIA's are linked, since their folder also holds the host's libc.

    It is done before each look, because the driver may be installed or upgraded meanwhile.
    """
    patterns = (
        f"{glob.escape(root)}/{name}/libnvidia-ml.so.1" for root in roots for name in _FOLDERS
    )
    found = (path for pattern in patterns for path in glob.glob(pattern) if os.path.exists(path))
    folder = os.path.dirname(next(found, ""))
    names = os.listdir(folder) if folder else []
    wanted = {
        name: os.path.abspath(f"{folder}/{name}")
        for name in names
        if name.startswith(("libcuda.", "libnvidia-")) and ".so" in name
    }
    os.makedirs(links, exist_ok=True)
    for name in os.listdir(links):
        if wanted.get(name) == os.readlink(f"{links}/{name}"):
            del wanted[name]
        else:
            os.unlink(f"{links}/{name}")
    for name, target in wanted.items():
        os.symlink(target, f"{links}/{name}")
    paths = [links, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(paths))
