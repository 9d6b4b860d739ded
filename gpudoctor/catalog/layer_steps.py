"""The next step after an error that is known only by its layer."""

import re
from typing import NamedTuple

from gpudoctor.model.logs import Layer


class Step(NamedTuple):
    advice: str
    command: str = ""


PLACES: dict[Layer, str] = {
    "driver": "the driver, or how the program reaches it",
    "container": "the container's runtime or its settings",
    "media": "the video or graphics libraries",
    "package": "an installed package or library",
    "build": "a compiler or a build",
    "scheduler": "the scheduler, or what the job asked of it",
    "network": "the network",
    "host": "the host's disk, memory, limits or permissions",
}
# A layer's first step whose words are in the error is used. They show which stage failed.
_STEPS: dict[Layer, dict[str, Step]] = {
    "driver": {
        "already.{0,9} loaded|x server|in use": Step(
            "Stop whatever uses the old driver, the display manager included, and remove that "
            "driver before you install another. To see what holds it:",
            "lsmod | grep nvidia; sudo fuser -v /dev/nvidia*",
        ),
        r"dkms\.conf": Step(
            "DKMS has a folder left from a driver that is gone. Remove the one whose source link "
            "leads nowhere:",
            "ls -l /var/lib/dkms/nvidia*/*/source",
        ),
        "cross-device link": Step(
            "A container is given the host's driver, so install no driver packages inside it."
        ),
        r"depend|conflict|dpkg|package|find a match|install": Step(
            "Take all of the driver's packages from one source at one version, with the running "
            "kernel's headers, and do not mix them with NVIDIA's .run file. To see what is there:",
            "uname -r; (dpkg -l || rpm -qa) 2>/dev/null | grep -i -e nvidia -e headers",
        ),
        "": Step(
            "Where the program ran, and as the same user, this shows whether the GPU works:",
            "gpudoctor check",
        ),
    },
    "container": {
        "pull|manifest|registry": Step(
            "The image could not be fetched. Check its name and tag, and the node's access to the "
            "registry."
        ),
        "compose file|unknown flag|not allowed": Step(
            "Correct that setting, or upgrade the engine or Compose, if it is too old to know it."
        ),
        "": Step(
            "Run this on the host, and then in a container started in the same way. If only the "
            "second fails, the runtime's set-up or the NVIDIA Container Toolkit is at fault:",
            "gpudoctor check",
        ),
    },
    "media": {
        r"\(EE\)|xorg|x server": Step(
            "The X server's log has its backtrace. If that names nvidia, try another release of "
            "the driver. This shows whether the GPU itself works:",
            "gpudoctor check",
        ),
        "display|pbuffer": Step(
            "The program wants an X display. Give it one, with xvfb-run or DISPLAY, or use its "
            "headless mode, which is usually EGL."
        ),
        "vaapi": Step("NVIDIA's driver does not encode through VA-API. Choose NVENC instead."),
        "device.lost|gpu crash": Step(
            "The GPU stopped in the middle of rendering. A datacenter GPU may lack what the "
            "renderer needs, such as RT cores. Its Xid says more:",
            "sudo dmesg | gpudoctor explain",
        ),
        "^.{0,70}(?:output (?:stream|file)|muxer|matroska)": Step(
            "The first error is about the output, and not the GPU. Try the same input with a "
            "software codec. If that fails too, the input or the options are at fault."
        ),
        "": Step(
            "A container gets those only with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video,"
            "graphics, and headless driver packages leave them out. If this lists them, try the "
            "same input with other settings, or in software:",
            "ldconfig -p | grep -e nvidia-encode -e nvcuvid -e _nvidia -e nvoptix",
        ),
    },
    "package": {
        "GLIBC_": Step(
            "It was built for a later C library than this system's, which must not be replaced by "
            "hand. Use a container with a later system, or a build for this version:",
            "ldd --version",
        ),
        "GLIBCXX|CXXABI": Step(
            "An older libstdc++ is loaded than it was built for. In a conda environment, upgrade "
            "libstdcxx-ng; elsewhere, load a later gcc's module."
        ),
        "illegal instruction|SIGILL|AVX": Step(
            "It was built for a later processor. Build it on this machine, or use a generic build."
        ),
        "error while loading|shared object|version `": Step(
            "Install the library that is named, at that version, or load its module and put its "
            "folder on LD_LIBRARY_PATH. To see whether the loader knows it:",
            "printenv LD_LIBRARY_PATH; ldconfig -p",
        ),
        "unmet|installed package|solve for|nothing provides|dpkg": Step(
            "The package manager cannot meet these requirements together. Remove or pin the "
            "package that is named, and take CUDA's packages from one source. Where there is no "
            "driver, conda needs CONDA_OVERRIDE_CUDA."
        ),
        "undefined symbol": Step(
            "Two libraries of different versions have met. Take other copies out of "
            "LD_LIBRARY_PATH, or install the one that is named again. To see the path:",
            "printenv LD_LIBRARY_PATH LD_PRELOAD",
        ),
        "command not found|: not found|sh: .*no such": Step(
            "Install that program on every node that the job uses, or activate its environment or "
            "module in the job itself."
        ),
        r"import|module|symbol|version|attribute|\.dll|requires|install": Step(
            "Install the one that is named again, in a version that fits the others. In the job's "
            "environment, this lists those that do not fit:",
            "python -m pip check",
        ),
        "": Step(
            "It was raised inside a library, which may also be objecting to its input or settings. "
            "If the job worked before, look for a package that has changed. This lists misfits:",
            "python -m pip check",
        ),
    },
    "build": {
        r"undefined reference|\bld\b|cannot find -l": Step(
            "The linker lacks a library, or has another version than the headers. Name it in the "
            "link command, and put its folder on LIBRARY_PATH."
        ),
        r"identifier .* undefined|expected a": Step(
            "Correct the source at that line. If it is not yours, it needs another CUDA than this:",
            "nvcc --version",
        ),
        r"gpu.{0,12} not found|no gpu|architectures?\b": Step(
            "A build often sees no GPU, as under `docker build`. Name the architecture in "
            "CMAKE_CUDA_ARCHITECTURES or TORCH_CUDA_ARCH_LIST. Where the GPU is, this gives it:",
            "nvidia-smi --query-gpu=compute_cap --format=csv",
        ),
        "": Step(
            "The toolkit must support the host's compiler, its headers and the GPU's architecture, "
            "and be a version that the project supports. To see them:",
            "nvcc --version; gcc --version; nvidia-smi --query-gpu=compute_cap --format=csv",
        ),
    },
    "scheduler": {
        r"account|\bqos": Step(
            "Submit it under an account and a QOS that may use that partition. In Slurm:",
            "sacctmgr show associations user=$USER",
        ),
        "": Step(
            "Compare the job's request with the queue's limits, and with what the scheduler "
            "believes that the nodes have. For Slurm:",
            'sinfo -o "%P %N %G %m %T %E"',
        ),
    },
    "network": {
        "ssl|tls|http|url|max retries": Step(
            "A request to a server failed. Try its address from that machine, and check the proxy "
            "and the certificates there. Compute nodes often have no way out."
        ),
        "^(?!.*(?:refused|route|reach)).*(?:mca_|ucx|mpi)": Step(
            "If the program gives MPI the GPU's memory, MPI and UCX must be built with CUDA. If "
            "they are, try another transport or interface. To see:",
            "ompi_info --parsable --all | grep cuda_support:value; ucx_info -d",
        ),
        "already in use": Step("Another process has that port. Choose another, or end that one."),
        "": Step(
            "Check that the address and port in the error can be reached from that machine, and "
            "which interface is used. Under the job's launcher, this tests every pair of nodes:",
            "gpudoctor check --distributed",
        ),
    },
    "host": {
        "bus error|SIGBUS|/dev/shm": Step(
            "That usually means that /dev/shm is full, or that a mapped file has gone. A container "
            "needs --shm-size or --ipc=host. Where the job ran:",
            "df -h /dev/shm",
        ),
        "": Step(
            "Where the job ran, and as the same user, this shows them:",
            "df -h . /tmp /dev/shm; free -h; ulimit -a; id",
        ),
    },
}


def step_in(layer: Layer, error: str) -> Step:
    return next(step for words, step in _STEPS[layer].items() if re.search(words, error, re.I))
