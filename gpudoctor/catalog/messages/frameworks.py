"""The job and its framework."""

from gpudoctor.catalog.messages.entry import CHECK_TORCH, Decider, Entry, Phrase, near

_NOT_OF_A_PART = "(?!aware|graph|ipc|arch|sparse|kernelbinaries)"  # such as CUDA-aware MPI

MESSAGES = {
    # Memory, where the message gives no figures to work with.
    "too-large": Entry(
        "CUDA out of memory. Tried to allocate",
        near(
            "allocationondevice",
            "would exceed allowed memory",
            example="Allocation on device 0 would exceed allowed memory.",
        ),
        "OutOfMemoryError: Allocation on device",
        "OutOfMemoryError: CUDA out of memory",
        Phrase(
            "OOM when allocating tensor",
            r"(?!.{0,160}device:cpu)",
            example="OOM when allocating tensor with shape[64,512] on /device:GPU:0",
        ),
        Phrase(
            "ran out of memory trying to allocate",
            r"(?!.{0,160}notafailure)",
            r"gpu\d+bfc\)",
            example="Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB",
        ),
        Phrase(
            "RESOURCE_EXHAUSTED:",
            r"outofmemory|failedtoallocate|oom",
            example="RESOURCE_EXHAUSTED: failed to allocate request for 1.5GiB",
        ),
        "Out of memory while trying to allocate",
        "OutOfMemoryError: Out of memory allocating",
        "OutOfMemoryError: out of memory to allocate",
        "Failed to allocate memory for requested buffer",
        "Out of memory error on GPU",
        "cudaMalloc failed: out of memory",
        Phrase(
            "unable to allocate CUDA", r"\d{1,2}buffer", example="unable to allocate CUDA0 buffer"
        ),
        "No available memory for the cache blocks",
        "tokens that can be stored in KV cache",
        "larger than the available KV cache memory",
        "try to increase --mem-fraction-static",
        "Dst tensor is not initialized",
        "Maximum pool size exceeded",
        "bad_alloc: out of memory",
        "cuMemAlloc failed: out of memory",
        "cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY",
        Phrase(
            "out of memory in",
            r"[a-z0-9/.]{1,160}(?:\.cuh?|\(errorcode2\))",
            example="out of memory in pool.h at line 37 (error-code 2)",
        ),
        *("out of GPU memory", "not enough GPU memory", "Insufficient GPU memory"),
        *("ERROR_OUT_OF_DEVICE_MEMORY", "ErrorOutOfDeviceMemory", "Out of memory in CUDA"),
        *("MEM_OBJECT_ALLOCATION_FAILURE", "Cuda Runtime (out of memory)", "out_of_memory: RMM"),
        Phrase(
            "ResourceExhaustedError",
            r".{0,1400}?failedtoallocatememory",
            example="ResourceExhaustedError: Graph execution error: failed to allocate memory",
        ),
        fault="out-of-memory",
        meaning="The job needs more GPU memory than it could get.",
    ),
    # Where the GPU shares the host's memory, the two run out together.
    "driver-out-of-memory": Entry(
        "Out of memory [NV_ERR_NO_MEMORY]",
        suspects=("out-of-memory", "host-oom"),
        decided_by=Decider(
            "nvidia-smi --query-gpu=memory.used,memory.total --format=csv; free -h",
            "The driver could not get memory. While the job runs, this shows which is short:",
        ),
        weight="routine",
    ),
    "taken-at-start": Entry(
        "on startup is less than desired GPU memory utilization",
        fault="gpu-occupied",
        meaning="Too much of the GPU was already in use when vLLM started.",
    ),
    "library-cannot-start": Entry(
        *("CUBLAS_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED"),
        *("CUDNN_STATUS_ALLOC_FAILED", "CUDNN_STATUS_NOT_INITIALIZED"),
        *("CUDNN_STATUS_INTERNAL_ERROR", "Failed to get convolution algorithm"),
        "Unable to find a valid cuDNN algorithm",
        "unable to find an engine to execute this computation",
        *("CUSOLVER_STATUS_ALLOC_FAILED", "CUSOLVER_STATUS_INTERNAL_ERROR"),
        *("cuFFT failed to allocate", "CUFFT_ALLOC_FAILED", "CUFFT_INTERNAL_ERROR"),
        *("Blas GEMM launch failed", "Blas xGEMM launch failed", "Blas SGEMM launch failed"),
        "StreamExecutor without BLAS support",
        "DNN library initialization failed",
        "Failed to CUDA calloc",
        suspects=("out-of-memory", "gpu-occupied", "app-gpu-fault", "cuda-library-conflict"),
        decided_by=CHECK_TORCH,
    ),
    # torch asks NVML who has the memory only once an allocation has failed, and MIG may refuse.
    "allocator-assert": Entry(
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
        fault="out-of-memory",
        meaning="The job ran out of GPU memory, and torch failed while it was asking who has it. "
        "That is usual on a MIG instance.",
        is_a_symptom=True,
    ),
    "library-failed": Entry(
        "CUBLAS_STATUS_EXECUTION_FAILED",
        "CUDNN_STATUS_EXECUTION_FAILED",
        "CUDNN_STATUS_MAPPING_ERROR",
        suspects=("app-gpu-fault", "out-of-memory", "torch-arch-unsupported"),
        decided_by=CHECK_TORCH,
    ),
    # Everything but memory.
    "forked": Entry(
        "Cannot re-initialize CUDA in forked subprocess",
        "create new processes if CUDA is already initialized",
        "CUDA has been initialized before the `notebook_launcher",
        "CUDA initialized before forking",
        fault="cuda-fork",
    ),
    "cpu-build": Entry(
        "Torch not compiled with CUDA enabled",
        "PyTorch is not linked with support for cuda",
        "without ATen_cuda library",
        "CUDA used to build PyTorch: None",
        "Distributed package doesn't have NCCL built in",
        "has no attribute '_cuda_setDevice",
        "has no attribute '_cuda_getDeviceCount",
        Phrase(
            "Could not run 'aten::empty",
            r"[a-z.]{0,14}withargumentsfromthecudabackend",
            example="Could not run 'aten::empty_strided' with arguments from the 'CUDA' backend.",
        ),
        Phrase("PyTorch version:", r"\d[\d.]{2,8}cpu", example="PyTorch version: 2.4.1+cpu"),
        fault="torch-cpu-only",
    ),
    "cpu-jax": Entry(
        "but a CUDA-enabled jaxlib is not installed",
        fault="framework-cpu-only",
        meaning="JAX was installed without CUDA.",
        unless=("jax-plugin-failed",),  # JAX says this too where its plug-in could not start
    ),
    "jax-plugin-failed": Entry("Jax plugin configuration error"),
    "cpu-program": Entry(
        *(
            Phrase(f"{words} {what}", _NOT_OF_A_PART, example=f"OpenCV was {words} {what}.")
            for words in (
                "not compiled with",
                "not built with",
                "compiled without",
                "built without",
            )
            for what in ("CUDA", "GPU support")
        ),
        "module 'faiss' has no attribute 'StandardGpuResources",
        "build does not support GPU",
        "Tree Learner was not enabled in this build",
        Phrase("Unknown encoder", r"[a-z0-9]{3,4}nvenc", example="Unknown encoder 'h264_nvenc'"),
        fault="framework-cpu-only",
        meaning="The program was built without CUDA.",
        unless=("cpu-build", "extension-unfit", "extension-skipped"),
    ),
    "runs-on-cpu": Entry(
        "CUDAExecutionProvider' is not in available provider names",
        "not compiled with GPU offload support",
        fault="framework-cpu-only",
        meaning="The program was built without CUDA, so it uses the CPU.",
        weight="survivable",
    ),
    "fell-back-to-cpu": Entry(
        *("No GPU/TPU found, falling back to CPU", "No visible GPU is found, setting device"),
        *("Unknown backend: 'gpu' requested", "Backend 'cuda' is not in the list of known"),
        suspects=("framework-cpu-only", "toolkit-library-missing", "container-no-gpu"),
        decided_by=Decider(
            "gpudoctor check",
            "If this passes where the job ran, install the program's build for CUDA:",
        ),
        weight="routine",
    ),
    "no-cuda-backend": Entry(
        *('no registered Platform called "CUDA"', "backend supports only GPU device"),
        "Found no Cycles device",
        suspects=("framework-cpu-only", "toolkit-library-missing", "container-no-gpu", "no-gpu"),
        decided_by=Decider(
            "gpudoctor check",
            "If this passes where the job ran, install a build of the program for the CUDA there:",
        ),
    ),
    "nothing-offloaded": Entry(
        Phrase("offloaded 0/", r"\d+layerstogpu", example="offloaded 0/33 layers to GPU"),
        suspects=("framework-cpu-only", "out-of-memory"),
        decided_by=Decider(
            "gpudoctor check",
            "The model runs on the CPU. Ask for layers on the GPU (-ngl). If you did, this shows "
            "whether the GPU works and has room:",
        ),
        weight="routine",
    ),
    "engine-unfit": Entry(
        "engine plan file is generated on an incompatible device",
        "engine plan file is not compatible with this version",
        "Version tag does not match. Note: Current Version",
        fault="framework-failed",
        meaning="The TensorRT engine was built for another GPU or another TensorRT.",
    ),
    "cuda-unavailable": Entry(
        "but torch.cuda.is_available() is False",
        "Torch is not able to use GPU",
        "Is CUDA available: False",
        Phrase(
            "torch.cuda.is_available()", r"\)?false", example=">>> torch.cuda.is_available()\nFalse"
        ),
        suspects=("torch-cpu-only", "driver-not-loaded", "container-no-gpu", "uvm-bad-state"),
        decided_by=CHECK_TORCH,
    ),
    "device-refused": Entry(
        Phrase(
            "Invalid CUDA 'device",
            r"=?[\d,]{1,30}requested",
            example="Invalid CUDA 'device=0,1' requested.",
        ),
        suspects=("invalid-visible-devices", "torch-cpu-only"),
        decided_by=CHECK_TORCH,
    ),
    "loader-shm": Entry(
        "workers are out of shared memory",
        "might be caused by insufficient shared memory",
        "is killed by signal: Bus error",
        "unable to write to file </torch_",
        Phrase(
            "unable to allocate shared memory",
            r"\(shm\)",
            example="unable to allocate shared memory(shm) for file </torch_81_3>",
        ),
        fault="shm-too-small",
        meaning="The DataLoader's workers ran out of shared memory.",
        is_a_symptom=True,
        decided_by=Decider("df -h /dev/shm"),
    ),
}
