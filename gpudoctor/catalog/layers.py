"""The layer that an error is in, by its words and paths."""

import re

from gpudoctor.model.logs import Layer

# The first that fits is used. Errors often name the layers below theirs, so the driver is late.
_WORDS: tuple[tuple[Layer, str], ...] = (
    (
        "host",
        r"no space left|disk quota|too many open files|read-only file system|/dev/shm|stale file"
        r"|cannot allocate memory(?! in static)|input/output error|resource temporarily unavail"
        r"|can't start new thread|pthread_create|ulimit|rlimit|memlock|file too large"
        r"|illegal instruction \(|OUT_OF_MEMORY \(|PermissionError|StreamWriter",
    ),
    (
        "driver",
        r"dkms|akmod|nvidia-installer|modprobe|nvidia-(?:driver|dkms|kernel|open)|cuda-drivers"
        r"|nvidia-(?:[a-z-]{2,16}-)?\d{3}\b|libcuda1|depmod|load module .nvidia"
        r"|kernel(?:-headers|-devel| module)|linux-headers|nvidia-smi (?:has|could)|secure boot",
    ),
    # These name the stage that failed, whichever package it failed on.
    (
        "package",
        r"unmet dependencies|Depends:|installed package|solve for|nothing provides"
        r"|ImportError|ModuleNotFound|undefined symbol|while loading shared",
    ),
    (
        "media",
        r"nvenc|nvdec|cuvid|ffmpeg|libav|avcodec|hwaccel|gstreamer|\bgst|deepstream|\begl|libegl"
        r"|\bglx|libgl[x.d]|opengl|glfw|vulkan|\bvk[A-Z_]|optix|vaapi|vdpau|\bv4l|transcod"
        r"|(?:hardware|video|opening) (?:en|de)cod|output stream|\bh26[45]|hevc|\bxorg|x server"
        r"|\(EE\)|wayland|nvbufsurf|to the encoder|create element|bitstream|pbuffer"
        r"|open (?:a |the )?display|\brender(?:er|ing|engine)",
    ),
    (
        "container",
        r"docker(?!file)|podman|containerd|\bcri-?o\b|\brunc\b|\bcrun\b|\boci\b|from daemon"
        r"|nvidia-c(?:ontainer|tk)"
        r"|\bcdi\b|apptainer|singularity|enroot|pyxis|\blxc|kubelet|sandbox|compose file|ImagePull"
        r"|CrashLoop|device.plugin|gpu.operator|\bhelm\b|\bcgroup",
    ),
    (
        "build",
        r"\bnvcc|\bgcc|g\+\+|\bc\+\+:|\bcc1|clang|cmake|\bninja|\bmake(?:\[\d\])?:|meson|bazel"
        r"|\bld(?:\.\w+)?:|collect2|undefined reference|ptxas|nvrtc|nvlink (?:error|fatal)|\bnvvm"
        r"|compil(?:e\b|er|ation|ing)|building (?:wheel|extension)|build wheel|cpp_extension"
        r"|\.(?:cu|cuh|cpp|cc|c|h|hpp)(?::\d+:\d+|\(\d+\)): (?:fatal )?error|_inductor"
        r"|setup\.py|subprocess-exited|build\.rs|configure: |linking|\bcargo",
    ),
    (
        "scheduler",
        r"\bgres\b|sbatch|salloc|slurmctld|slurmd\b|slurm\.conf|srun: error: (?!\S+ tasks? )|\bqsub"
        r"|\bbsub|\bpbs\b|\blsf\b|condor|partition\b.*(?:invalid|specified)|\bqos|FailedScheduling"
        r"|placement group|autoscaler|resource request|not enough slots|CANCELLED AT|TIME LIMIT",
    ),
    (
        "network",
        r"connection (?:refused|reset|timed out|closed|aborted)|tcp connection|no route to"
        r"|unreachable|name (?:or service|resolution)|resolve host|getaddrinfo|address already in"
        r"|\bssh\b|\bucx\b|\bofi\b|libfabric|\befa\b|\bibv_|infiniband|\brdma|\bgloo|rendezvous"
        r"|tcpstore|\bsocket|\bnccl|\bORTE\b|\bpmix|\bssl|https?error|urlopen|ConnectionError"
        r"|max retries|n.t connect|\bp?mpi_init|hostfile|libuc[pt]\."
        r"|process_vm_|openib|failed to fetch|\btls\b|"
        r"MPIR_|libmpi|mca_[bp][tm]l_",
    ),
    (
        "package",
        r"no module named|shared (?:object|librar)"
        r"|module '[\w.]+' has no attribute|\.dll\b|GLIBC|\bpip\b|\bconda\b(?!/)|version `"
        r"|requires [\w.-]+ ?[<>=]=|command not found|: not found|sh: \S*python[\d.]*: no such"
        r"|no matching distribution"
        r"|tensorrt|\[TRT\]|engine plan|incompatible|not (?:compiled|built) with|is not installed"
        r"|\bdpkg|\bapt-get|\bAVX",
    ),
    (
        "driver",
        r"\bnvml|nvidia-smi|/dev/nvidia|libcuda\.so|\bcuInit|\bcu(?:Ctx|Device|Mem|Module)[A-Z]"
        r"|driver|CUDA[ _](?:runtime )?err|cudaErr|\bXid|opencl|\bno (?:\w+ )?(?:gpu|device)s?\b"
        r"|gpus? (?:is |was )?not (?:found|available|detected)",
    ),
)
# Errors of every layer have these words, so they count only if nothing above matches.
_VAGUE_WORDS: tuple[tuple[Layer, str], ...] = (
    ("host", r"permission denied|operation not permitted"),
    (
        "script",
        r"\b(?:open|read|load|find|parse)\w* .{0,30}(?:file|model|path|weights)|no such file",
    ),
    ("script", r"(?:Value|Type|Assertion|Index)Error|different (?:gpu|device)s|too long|must be"),
    ("package", r"(?:site|dist)-packages/|cudnn|cublas|onnx|xla|cupy|numba|jax|tensorflow|triton"),
    (
        "script",
        r"\.(?:py|ipynb|sh)\b|\bloss\b|\bnan\b|argument|option|config|checkpoint|data"
        r"|assert|invalid|mismatch|shape|unsupported|parameter",
    ),
)


def layer_of(words: str, vaguely: bool = True) -> Layer | None:
    """A folder's name is a weak clue, since a library may lie under the compiler that built it."""
    without_folders = re.sub(r"(?<![\w.+/-])(?!/dev/)(?:[\w.+-]*/){2,}", "", words)
    layer = _first_of(_WORDS, without_folders)
    return layer or (_first_of(_WORDS + _VAGUE_WORDS, words) if vaguely else None)


def _first_of(table: tuple[tuple[Layer, str], ...], words: str) -> Layer | None:
    return next((layer for layer, signs in table if re.search(signs, words, re.I)), None)
