"""Warnings that frighten people, and that healthy jobs print too."""

from gpudoctor.catalog.messages.entry import Entry, Phrase

_REASONS: dict[str, tuple[str, tuple[str | Phrase, ...]]] = {
    "factory-twice": (
        "TensorFlow registers its plug-ins twice, and uses the first",
        (
            *("Attempting to register factory for plugin", "computation placer already registered"),
            *(f"Unable to register {name} factory" for name in ("cuDNN", "cuFFT", "cuBLAS")),
        ),
    ),
    "no-tensorrt": ("TensorRT is optional", ("TF-TRT Warning",)),
    "no-numa-node": (
        "a machine with one memory node has no NUMA number",
        (
            "successful NUMA node read from SysFS had negative value",
            "could not open file to read NUMA node",
        ),
    ),
    "allocator-retried": (
        "TensorFlow goes on with less working memory",
        ("The caller indicates that this is not a failure",),
    ),
    "group-not-destroyed": (
        "it is printed at exit, and calling destroy_process_group() silences it",
        (
            "process group has NOT been destroyed",
            "destroy_process_group() was not called before program exit",
        ),
    ),
    "barrier-device": (
        "torch guesses rightly where rank N has GPU N; device_id= silences it",
        ("to perform barrier as devices used by this process are currently unknown",),
    ),
    "no-ipv6": (
        "torch tries IPv6 first, and then IPv4",
        (
            "errno: 97 - Address family not supported",
            "hostname of the client socket cannot be retrieved",
        ),
    ),
    "no-nccl-plugin": (
        "NCCL's plug-ins are optional",
        ("NET/Plugin : No plugin found", "NET/Plugin: Could not find", "NET/Plugin : Plugin load"),
    ),
    "no-infiniband": (
        "without InfiniBand, NCCL uses sockets between nodes",
        ("NET/IB : No device found", "Failed to open libibverbs.so"),
    ),
    "no-custom-all-reduce": (
        "vLLM uses NCCL instead",
        ("GPU P2P capability or P2P test failed", "Custom allreduce is disabled"),
    ),
    "cudnn-plan": ("torch goes on to cuDNN's next plan", ("Plan failed with a cudnnException",)),
    "cublas-context": (
        "torch makes the context itself",
        ("Attempting to run cuBLAS, but there was no current CUDA context",),
    ),
    "kernel-tainted": (
        "the module was loaded all the same",
        (
            Phrase(
                "module verification failed",
                after="nvidia:",
                example="nvidia: module verification failed: signature and/or required key missing",
            ),
        ),
    ),
    "peermem-context": (
        "nvidia-peermem logs this when a job that used GPUDirect ends",
        ("ERROR detected invalid context, skipping further processing",),
    ),
    "switch-recovered": (
        "the NVSwitch went on, though a port that keeps doing this should be inspected",
        ("detected NVSwitch non-fatal error",),
    ),
    "no-gpu-storage": (
        "DeepSpeed is only trying whether GPUDirect Storage links",
        ("libcufile.so: undefined reference to",),
    ),
    "kept-for-vfio": (
        "that card is kept for a virtual machine",
        ("is already bound to vfio-pci", "is already bound to pci-stub"),
    ),
}
MESSAGES = {kind: Entry(*phrases, harmless=why) for kind, (why, phrases) in _REASONS.items()}
MESSAGES["retried"] = Entry(
    "retrying without pipeline parallelism",
    "retrying with tiled VAE",
    harmless="it tries again with less memory",
    recovers=True,
)
# Ollama tries each CUDA library that it finds, until one works.
MESSAGES["ollama-found-gpu"] = Entry(
    Phrase(
        "inference compute",
        r".{0,60}library=cuda",
        example='msg="inference compute" id=GPU-1 library=cuda',
    ),
    recovers=True,
)
