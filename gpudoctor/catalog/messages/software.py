"""The job's CUDA libraries and compiled extensions. catalog/loader.py reads the loader's errors."""

from gpudoctor.catalog.messages.entry import CHECK_TORCH, Entry, Phrase, near

MESSAGES = {
    "driver-part-missing": Entry(
        "libcuda.so cannot found",
        fault="cuda-library-missing",
        meaning="One of the driver's libraries cannot be found.",
    ),
    "toolkit-missing": Entry(
        "Cannot dlopen some GPU libraries",
        Phrase(
            "Unable to load cu",
            r"[a-z]{3,7}\.isitinstalled",
            example="Unable to load cuDNN. Is it installed?",
        ),
        "Failed to create CUDAExecutionProvider",
        "Cannot load cudnn shared library",
        "Cannot load symbol cudnn",
        "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        Phrase(
            "The third-party dynamic library (lib",
            r"cu(?!da\.so)|nccl",
            example="The third-party dynamic library (libcudnn.so) that Paddle depends on",
        ),
        fault="toolkit-library-missing",
        unless=("no-libcuda", "no-driver"),
    ),
    "compiler-missing": Entry(
        "CUDA_HOME environment variable is not set",
        "CUDA_HOME does not exist, unable to compile CUDA op",
        "No CMAKE_CUDA_COMPILER could be found",
        "Failed to find nvcc",
        "Could not find nvcc",
        "Specify CUDA_TOOLKIT_ROOT_DIR",
        near(
            "cudacompiler",
            "is not a full path to an existing compiler",
            example="The CMAKE_CUDA_COMPILER: nvcc is not a full path to an existing compiler",
        ),
        *("CMAKE_CUDA_COMPILER-NOTFOUND", "/bin/nvcc: No such file"),
        *("CUDA Toolkit not found", "Could NOT find CUDAToolkit", "nvcc was not found"),
        Phrase(
            "No such file or directory:",
            r"[a-z0-9./]{0,80}nvcc(?!\.)",
            example="No such file or directory: '/usr/local/cuda/bin/nvcc'",
        ),
        # By itself, it is only someone asking for nvcc's version.
        Phrase(
            "nvcc:",
            r"(?:(?:command)?notfound|nosuchfile).{0,160}(?:error|failed|stopped)",
            example="/bin/sh: 1: nvcc: not found\nninja: build stopped: subcommand failed.",
        ),
        Phrase(
            "fatal error: cu",
            r"(?:da|blas|dnn|sparse|solver|rand|fft)[a-z0-9]{0,20}\.h:nosuch",
            example="fatal error: cuda_runtime.h: No such file or directory",
        ),
        fault="toolkit-library-missing",
        meaning="The job compiles GPU code, and the toolkit's compiler or its files are missing.",
    ),
    "mixed-libraries": Entry(
        "cuDNN version incompatibility",
        "Loaded runtime CuDNN library",
        "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        "CUDNN_STATUS_VERSION_MISMATCH",
        Phrase(
            "but JAX was built against version",
            example="Found cuDNN version 8700, but JAX was built against version 8800",
        ),
        Phrase(
            "Outdated cu",
            r"[a-z]{2,8}installationfound",
            example="Outdated cuBLAS installation found.",
        ),
        "Mismatched NCCL version detected",
        fault="cuda-library-conflict",
    ),
    "torch-broken": Entry(fault="torch-failed", meaning="torch's own libraries do not load."),
    "extension-unfit": Entry(
        "operator torchvision::nms does not exist",
        "Couldn't load custom C++ ops",
        "Could not run 'torchvision::",
        "partially initialized module 'torchvision' has no attribute 'extension",
        Phrase(
            "Detected that PyTorch and",
            r"[a-z]{5,14}werecompiledwithdifferent",
            r"error:",
            example="RuntimeError: Detected that PyTorch and torchvision were compiled with "
            "different CUDA",
        ),
        "xFormers wasn't build with CUDA support",
        "CUDA Setup failed despite",
        "Required library version not found: libbitsandbytes",
        Phrase(
            "Not compiled with",
            r"(?:gpu|cuda)support",
            r"error:(?:[a-z0-9]{1,30}is)?",
            example="RuntimeError: Not compiled with GPU support",
        ),
        Phrase(
            "implementation for device cuda",
            r":?\d{0,2}notfound",
            example="nms_impl: implementation for device cuda:0 not found.",
        ),
        Phrase(
            "No module named",
            r"(?:mmcv\.ext|vllm\.c(?![a-z]{3})|flashattn2?cuda|fusedlayernormcuda|ampc)",
            r"error:",
            example="ModuleNotFoundError: No module named 'flash_attn_2_cuda'",
        ),
        near(
            "opnamespace(?!npu|aiter|aten|hpu|xla)",
            "object has no attribute",
            example="'_OpNamespace' '_C' object has no attribute 'rms_norm'",
        ),
        fault="extension-mismatch",
    ),
    "extension-skipped": Entry(
        "xFormers can't load C++/CUDA extensions",
        "Failed to load image Python extension",
        "bitsandbytes was compiled without GPU support",
        "Failed to load custom C++ ops",
        "bitsandbytes library load error",
        "Configured CUDA binary not found",
        "Could not find the bitsandbytes CUDA binary",
        fault="extension-mismatch",
        weight="survivable",
    ),
    "versions-apart": Entry(
        # from the collect_env reader
        fault="extension-mismatch",
        meaning="This torchvision was released for another torch.",
        weight="routine",
    ),
    "compiler-unfit": Entry(
        Phrase(
            "does not match the version torch was compiled with",
            r"[\d.]{2,8},unabletocompile",
            example="does not match the version torch was compiled with 12.1, unable to compile",
        ),
        "mismatches the version that was used to compile",
        "Cuda extensions are being compiled with a version of Cuda that does not match",
        "nvcc fatal : Unsupported gpu architecture",
        "unsupported GNU version! gcc versions later than",
        "Unknown CUDA arch (",
        "No supported gcc/g++ host compiler found",
        fault="extension-mismatch",
        meaning="An extension cannot be built: the toolkit does not fit torch, gcc or the GPU.",
    ),
    "feature-lacking": Entry(
        "only supports Ampere GPUs or newer",
        "is only supported on GPUs with compute capability",
        "is only supported on devices with compute capability",
        "too old to be supported by the triton",
        fault="gpu-feature-unsupported",
    ),
    "feature-refused": Entry(
        "Current CUDA Device does not support bfloat16",
        "tf32 requires Ampere or a newer GPU arch",
        Phrase(
            "the current GPU. Min",
            r"(?:imum)?capability",
            example="not supported for the current GPU. Min capability: 80.",
        ),
        "fp8e4nv not supported in this architecture",
        "fp8e4nv data type is not supported on CUDA arch",
        "is only supported on CUDA devices with compute capability",
        "Device compute capability 8.9 or higher required",
        "requires .target sm_",
        "out of resource: shared memory, Required",
        Phrase(
            "requires device with capability",
            r".{0,60}\(tooold\)",
            example="requires device with capability > (8, 0) but your GPU has capability "
            "(7, 5) (too old)",
        ),
        "Expected is_sm80",
        "Triton only supports devices of CUDA Capability",
        "only supports gpu architectures in the range",
        "FlashInfer requires sm",
        fault="gpu-feature-unsupported",
        unless=("extension-unfit",),  # xFormers lists every reason for every kernel
    ),
    # These are printed with no GPU too, and for one that is too new for the toolkit.
    "feature-or-gpu-lacking": Entry(
        "Your setup doesn't support bf16/gpu",
        "but the target device or backend do not support efficient",
        "FlashInfer requires GPUs with sm",
        suspects=("gpu-feature-unsupported", "torch-cpu-only", "torch-arch-unsupported"),
        decided_by=CHECK_TORCH,
    ),
    # Kernels for one generation, which are chosen by mistake on another.
    "kernel-for-another-gpu": Entry(
        Phrase(
            "launch_template.h:",
            r"\d{1,4}\):(?:invalidargument|nokernelimage)",
            example="CUDA error (hopper/flash_fwd_launch_template.h:188): invalid argument",
        ),
        "Arch conditional MMA instruction used without targeting",
        Phrase(
            "is for sm",
            r"\d{2,3}sm\d{2,3},butwasbuiltfor",
            example="FATAL: kernel `fmha_cutlassF` is for sm80-sm100, but was built for sm37",
        ),
        suspects=("extension-mismatch", "gpu-feature-unsupported"),
        decided_by=CHECK_TORCH._replace(
            lead="The extension's kernels are for another generation of GPU. Upgrade it, or remove "
            "it to use torch's own. To see the GPU and the extensions:"
        ),
    ),
    "no-attention-kernel": Entry(
        "No available kernel. Aborting execution",
        suspects=("gpu-feature-unsupported", "torch-failed"),
        decided_by=CHECK_TORCH,
    ),
}
