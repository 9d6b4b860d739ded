"""What shows where a job ran, with what, and how far it came. None of it is a fault."""

from gpudoctor.catalog.messages.entry import Entry, Phrase

# Error messages recommend these settings too, which does not mean that they are set.
_NOT_ADVISED = r"(?<!passing)(?<!with)(?<!setting)(?<!set)(?<!try)(?<!use)(?<!please)"


def _is_set(name: str, value: str) -> Phrase:
    return Phrase(
        name, rf"(?:[=:]|setbyenvironmentto){value}", _NOT_ADVISED, example=f"export {name}={value}"
    )


_SIGNS: dict[str, tuple[str | Phrase, ...]] = {
    "in-pod": (
        *("kubectl logs", "kubectl exec", "/var/lib/kubelet", "CrashLoopBackOff"),
        *(
            "k8s-device-plugin",
            "nvidia-device-plugin",
            "Starting dcgm-exporter",
            "svc.cluster.local",
        ),
        "did you configure the NVIDIA Container Toolkit",
    ),
    "in-wsl": (
        *("microsoft-standard", "/usr/lib/wsl/lib/libcuda.so.1", "/usr/lib/wsl/drivers/nv"),
        *("WSL environment detected", "wsl --version", "WSL_DISTRO_NAME", "/mnt/c/Users"),
    ),
    "in-slurm": ("slurmstepd", "srun: error", "/var/spool/slurm", "SLURM_JOB_ID"),
    "in-ray": ("ray.exceptions", "-packages/ray/", "RayTaskError"),
    "ranks-ended": ("sigkill_handler", "Killing subprocess", "mpirun noticed that process"),
    "resumed": ("System returned from sleep", "System resumed"),
    "bug-report": ("Start of NVIDIA bug report log file",),
    # Our own keys. A whole report is taken out of the text before it is matched.
    "part-of-a-report": (
        *('"initial_pid_namespace":', '"seconds_asleep":', '"ordinals_are_indices":'),
        *('"unavailable": "not-collected"', '"unread_reports":', '"known_tests": ['),
        Phrase('"text": "NVRM', after=r"age:[\d.]+,", example='"age": 2.5, "text": "NVRM: up"'),
    ),
    "uses-torch": ("-packages/torch/", "ProcessGroupNCCL", "torch.cuda.", "by PyTorch"),
    "uses-tensorflow": ("tensorflow/", "gpu_device.cc"),
    "uses-jax": ("jaxlib", "jax._src", "-packages/jax/"),
    "uses-llama": ("ggml_cuda", "ggml_backend", "llama_model_load", "source=gpu.go"),
    "uses-cupy": ("cupy_backends", "-packages/cupy/"),
    "uses-onnxruntime": ("onnxruntime",),
    "nccl-debug-on": (
        "NCCL INFO",
        "NCCL WARN",
        _is_set("NCCL_DEBUG", "info"),
        _is_set("NCCL_DEBUG", "warn"),
    ),
    "launch-blocking-on": (_is_set("CUDA_LAUNCH_BLOCKING", "1"),),
    "p2p-off": (_is_set("NCCL_P2P_DISABLE", "1"),),
    "rdma-off": (_is_set("NCCL_IB_DISABLE", "1"),),
    "interface-named": (
        Phrase(
            "NCCL_SOCKET_IFNAME",
            r"=|setbyenv|setto",
            _NOT_ADVISED,
            example="NCCL_SOCKET_IFNAME set to eth0",
        ),
    ),
    "desync-debug-on": (_is_set("TORCH_NCCL_DESYNC_DEBUG", "1"),),
    "recorder-dumped": (
        "preparing to dump debug info",
        "Flight Recorder trace successfully dumped",
    ),
    "segments-expandable": (
        Phrase(
            "ALLOC_CONF=expandable_segments:True",
            after=rf"{_NOT_ADVISED}pytorch(?:cuda)?",
            example="export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        ),
        "expandable_segments: memory mapping failed",
    ),
    # It is looked for only after a survivable message.
    "went-on": (
        *(
            "Init COMPLETE",
            "Application startup complete",
            "Proceeding without NVLS",
            "Training finished",
            "Training complete",
            "Successfully installed",
            "Processing triggers for",
            "Build files have been written",
        ),
        *("Created device /job:", "physical_device:GPU"),
        Phrase("Epoch", r"[:=]?\d", example="Epoch 1"),
        Phrase("loss", r"[:=]?\d", example="loss: 0.25"),
    ),
    "at-work": (
        *(
            "Init COMPLETE",
            "Application startup",
            "Application shutdown",
            "Loading checkpoint shards",
            "Uvicorn running",
        ),
        *("tokens/s", Phrase("it/s", after=r"\d", example="4.2it/s")),
        *(Phrase(word, r"[:=]?\d", example=f"{word} 1") for word in ("Epoch", "loss", "iteration")),
        Phrase("step", r"[:=]?\d+(?:/\d|loss|lr)", example="step 4/100"),
    ),
    "names-cuda": ("CUDA", "cuDNN", "NCCL", "NVIDIA", "cuBLAS"),
}
MESSAGES = {kind: Entry(*phrases, about_gpus=False) for kind, phrases in _SIGNS.items()}
