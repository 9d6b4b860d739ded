"""The job and its framework."""

from gpudoctor.catalog.messages.entry import CHECK_TORCH, Entry, Phrase, near

MESSAGES = {
    # Memory, where the message gives no figures to work with.
    "too-large": Entry(
        (
            "CUDA out of memory. Tried to allocate",
            near("allocationondevice", "would exceed allowed memory"),
            "OutOfMemoryError: Allocation on device",
            "OutOfMemoryError: CUDA out of memory",
            Phrase("OOM when allocating tensor", r"(?!.{0,160}device:cpu)"),
            Phrase(
                "ran out of memory trying to allocate", r"(?!.{0,160}notafailure)", r"gpu\d+bfc\)"
            ),
            Phrase("RESOURCE_EXHAUSTED:", r"outofmemory|failedtoallocate|oom"),
            "Out of memory while trying to allocate",
            "OutOfMemoryError: Out of memory allocating",
            "OutOfMemoryError: out of memory to allocate",
            "Failed to allocate memory for requested buffer",
            "Out of memory error on GPU",
            "cudaMalloc failed: out of memory",
            Phrase("unable to allocate CUDA", r"\d{1,2}buffer"),
            "No available memory for the cache blocks",
            "tokens that can be stored in KV cache",
            "larger than the available KV cache memory",
            "try to increase --mem-fraction-static",
            "Dst tensor is not initialized",
            Phrase("ResourceExhaustedError", r".{0,1400}?failedtoallocatememory"),
        ),
        fault="out-of-memory",
        summary="The job needs more GPU memory than it could get.",
        advice="Use a smaller batch, context or model, or a larger GPU. The message does not say "
        "whether others had some of the memory; this does:",
        command="gpudoctor check",
        action="fix-job",
    ),
    "taken-at-start": Entry(
        ("on startup is less than desired GPU memory utilization",),
        fault="gpu-occupied",
        summary="Too much of the GPU was already in use when vLLM started.",
        advice="Lower --gpu-memory-utilization, or see what has the memory:",
        command="gpudoctor check",
        action="end-processes",
    ),
    "library-cannot-start": Entry(
        (
            *("CUBLAS_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED"),
            *("CUDNN_STATUS_ALLOC_FAILED", "CUDNN_STATUS_NOT_INITIALIZED"),
            *("CUDNN_STATUS_INTERNAL_ERROR", "Failed to get convolution algorithm"),
            "Unable to find a valid cuDNN algorithm",
            "unable to find an engine to execute this computation",
            *("CUSOLVER_STATUS_ALLOC_FAILED", "CUSOLVER_STATUS_INTERNAL_ERROR"),
            *("CUFFT_ALLOC_FAILED", "CUFFT_INTERNAL_ERROR"),
            *("Blas GEMM launch failed", "Blas xGEMM launch failed", "Blas SGEMM launch failed"),
            "StreamExecutor without BLAS support",
            "DNN library initialization failed",
            "Failed to CUDA calloc",
        ),
        suspects="out-of-memory gpu-occupied app-gpu-fault torch-failed",
        command=CHECK_TORCH,
    ),
    # torch asks NVML who has the memory only once an allocation has failed, and MIG may refuse.
    "allocator-assert": Entry(
        ("NVML_SUCCESS == r INTERNAL ASSERT FAILED",), suspects="out-of-memory gpu-occupied"
    ),
    "library-failed": Entry(
        (
            "CUBLAS_STATUS_EXECUTION_FAILED",
            "CUDNN_STATUS_EXECUTION_FAILED",
            "CUDNN_STATUS_MAPPING_ERROR",
        ),
        suspects="app-gpu-fault out-of-memory torch-arch-unsupported",
        command=CHECK_TORCH,
    ),
    "host-memory": Entry(
        (
            *("Out of memory: Kill", "oom-kill event", "oom_kill event"),
            "model requires more system memory",
            Phrase("DefaultCPUAllocator:", r"(?:cantallocate|notenough)"),
        ),
        harmless="the host's memory ran out, not a GPU's",
    ),
    # Everything but memory.
    "forked": Entry(
        (
            "Cannot re-initialize CUDA in forked subprocess",
            "create new processes if CUDA is already initialized",
            "CUDA has been initialized before the `notebook_launcher",
            "CUDA initialized before forking",
        ),
        fault="cuda-fork",
        action="fix-job",
    ),
    "cpu-build": Entry(
        (
            "Torch not compiled with CUDA enabled",
            "PyTorch is not linked with support for cuda",
            "without ATen_cuda library",
            "CUDA used to build PyTorch: None",
            "Distributed package doesn't have NCCL built in",
            "has no attribute '_cuda_setDevice",
            "has no attribute '_cuda_getDeviceCount",
            Phrase("Could not run 'aten::empty", r"[a-z.]{0,14}withargumentsfromthecudabackend"),
            Phrase("PyTorch version:", r"\d[\d.]{2,8}cpu"),
        )
    ),
    "cpu-jax": Entry(
        ("but a CUDA-enabled jaxlib is not installed",),
        fault="torch-cpu-only",
        summary="JAX was installed without CUDA.",
        command="python -m pip install --upgrade 'jax[cuda12]'",
    ),
    "cuda-unavailable": Entry(
        (
            "but torch.cuda.is_available() is False",
            "Torch is not able to use GPU",
            "Is CUDA available: False",
            Phrase("torch.cuda.is_available()", r"\)?false"),
        ),
        suspects="torch-cpu-only driver-not-loaded container-no-gpu uvm-bad-state",
        command=CHECK_TORCH,
    ),
    "device-refused": Entry(
        (Phrase("Invalid CUDA 'device", r"=?[\d,]{1,30}requested"),),
        suspects="invalid-visible-devices torch-cpu-only",
        command=CHECK_TORCH,
    ),
    "mixed-libraries": Entry(
        (
            "cuDNN version incompatibility",
            "undefined symbol: __nvJitLink",
            "undefined symbol: nccl",
            Phrase("ImportError: libcu", r"(?:dnn|dart|blas|sparse|pti|fft)"),
            "ImportError: libnccl.so",
            "Cannot dlopen some GPU libraries",
            "Could not load library libcudnn",
        ),
        fault="torch-failed",
        summary="The framework's CUDA libraries are missing, or of mixed versions.",
        advice="Take other CUDA versions out of LD_LIBRARY_PATH. For the install command:",
        command=CHECK_TORCH,
    ),
    "loader-shm": Entry(
        (
            "workers are out of shared memory",
            "might be caused by insufficient shared memory",
            "is killed by signal: Bus error",
            "unable to write to file </torch_",
            Phrase("unable to allocate shared memory", r"\(shm\)"),
        ),
        fault="shm-too-small",
        summary="The DataLoader's workers ran out of shared memory.",
        advice="Start the container with --shm-size=8g, or in Kubernetes mount an emptyDir with "
        "medium: Memory at /dev/shm. Fewer workers need less.",
    ),
}
