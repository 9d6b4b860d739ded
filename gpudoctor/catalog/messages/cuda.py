"""CUDA's errors, by their runtime text and their runtime and driver names."""

from gpudoctor.catalog.messages.entry import (
    CHECK_TORCH,
    FULL_CHECK,
    NO_DRIVER,
    Decider,
    Entry,
    Phrase,
    near,
)

_CODE = r"[:=(]{0,2}(?:code=?)?(?P<code>\d{1,3})(?![.:]?\d*[gmk]i?b)"


def _cuda(text: str, then: str = r"(?!:kill)") -> Phrase:
    """For words that mean a CUDA error only when something has just said so."""
    lead = (
        r"(?:cuda(?:runtime|driver)?(?:error|failure|exception|initialization)|cudasuccess|cudaerr"
        r"|cu(?:da)?(?:malloc|mem|init|set|get|ctx|device|host|stream|event)[a-z]*(?:\(.{0,40}\))?"
        r"|cudacheckfail.{0,120}|alreadysetanerror|cudadriver|cuda)"
    )
    filler = r"(?:[^a-z]|error|failed|failure|returned|status|with|code|vs){0,24}"
    return Phrase(text, after=lead + filler, then=then, example=f"CUDA error: {text}")


MESSAGES = {
    "cuda-number": Entry(
        *(
            Phrase(text, _CODE, example=f"{text}: 999")
            for text in (
                *("CUDA error", "cuda runtime error", "Cuda failure", "cudaSetDevice err"),
                *("cuInit err", "cuInit failed", "cuInit returned", "cudart init failure"),
                *("cuda driver library init failure", "cudaGetDeviceCount returned"),
                "might have already set an error? Error",
                *("cudaGetDeviceCount err", "failed to get device context"),
                *("failed to initialize CUDA", "cuInit: UNKNOWN ERROR"),
                *("CUDA initialization failure with error", "CUDA error code", "CUDA driver error"),
            )
        )
    ),
    "cuda-memory": Entry(
        _cuda("out of memory"), "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", cuda=2
    ),
    "cuda-uninitialised": Entry(
        _cuda("initialization error"),
        "CUDA_ERROR_NOT_INITIALIZED",
        "cudaErrorInitializationError",
        "CUDA driver initialization failed",
        cuda=3,
    ),
    "cuda-stub": Entry("driver is a stub library", "CUDA_ERROR_STUB_LIBRARY", cuda=34),
    "cuda-old-driver": Entry(
        Phrase(
            "NVIDIA driver on your system is too old",
            r"(?:\(foundversion(?P<api>\d{4,5})\))?",
            example="The NVIDIA driver on your system is too old (found version 11040).",
        ),
        "not supported in the installed CUDA driver",
        "PTX was compiled with an unsupported toolchain",
        "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "cudaErrorUnsupportedPtxVersion",
        Phrase(
            "unsatisfied condition:",
            r"(?:cuda|driver)=?\d|brand=",
            example="requirement error: unsatisfied condition: cuda>=12.4",
        ),
        "your nvidia driver is too old or missing",
        "unsupported CUDA version: driver",
        "NVIDIA driver too old",
        "does not support the required nvenc API version",
        "OPTIX_ERROR_UNSUPPORTED_ABI_VERSION",
        Phrase(
            "built for NVIDIA Driver Release",
            r".{0,160}compatibilitymodeisunavailable",
            example="This container was built for NVIDIA Driver Release 550.54 or later, but "
            "version 470.57 was detected and compatibility mode is UNAVAILABLE.",
        ),
        cuda=35,
    ),
    "driver-symbol-missing": Entry(
        # from the loader's reader
        cuda=35,
        is_a_symptom=True,
        decided_by=Decider(
            "nvidia-smi",
            "If this shows a recent driver, the program was linked without the driver's library "
            "instead: build it again, and delete its cache of compiled code.",
        ),
    ),
    "cuda-insufficient": Entry(
        "driver version is insufficient for CUDA runtime",
        "cudaErrorInsufficientDriver",
        "NVIDIA Insufficient driver",
        cuda=35,
        is_a_symptom=True,
        decided_by=Decider(
            "nvidia-smi",
            "CUDA also says this where it finds no driver, as in a container that was started "
            "without a GPU. Where the job ran, this shows which, and the latest CUDA that works:",
        ),
    ),
    "cuda-busy": Entry(
        "busy or unavailable",
        "CUDA_ERROR_DEVICE_UNAVAILABLE",
        "cudaErrorDevicesUnavailable",
        "exclusive-thread device already in use",
        "CUDA_ERROR_CONTEXT_ALREADY_IN_USE",
        "cuDevicePrimaryCtxRetain: CUDA_ERROR_INVALID_DEVICE",
        cuda=46,
    ),
    "cuda-no-device": Entry(
        "no CUDA-capable device is detected",
        "CUDA_ERROR_NO_DEVICE",
        "cudaErrorNoDevice",
        "No CUDA GPUs are available",
        "only supported with GPUs, no GPUs found",
        "No supported gpu backend found",
        "no compatible GPUs were discovered",
        "No visible GPU devices",
        cuda=100,
        suspects=("invalid-visible-devices", *NO_DRIVER),
    ),
    "cuda-ordinal": Entry(
        # While a context is made, this error means that the device is taken.
        Phrase(
            "invalid device ordinal",
            after=r"(?<!ctxretain:cudaerrorinvaliddevice:)",
            example="CUDA error: invalid device ordinal",
        ),
        Phrase(
            "CUDA_ERROR_INVALID_DEVICE",
            r"(?!function|pointer)",
            r"(?<!ctxretain:)",
            example="cuDeviceGet failed: CUDA_ERROR_INVALID_DEVICE",
        ),
        Phrase(
            "adjusted local rank",
            r"\d+isoutofbounds",
            example="DP adjusted local rank 2 is out of bounds.",
        ),
        "AssertionError: Invalid device id",
        "is larger than the number of available GPUs",
        Phrase(  # vLLM also warns in these words, and waits for more
            "number of required GPUs exceeds the total number",
            after="valueerror:the",
            example="ValueError: The number of required GPUs exceeds the total number",
        ),
        "CUDA_VISIBLE_DEVICES is set to empty string",
        "but torch.cuda.device_count() is",
        "device >= 0 && device < num_gpus",
        near(
            "requestedgpu",
            "but your machine only has",
            example="You requested gpu: [0, 1] But your machine only has: [0]",
        ),
        Phrase(
            "invalid literal for int() with base 10:",
            r"(?:gpu|mig)[0-9a-f]{8}",
            example="invalid literal for int() with base 10: 'GPU-1a2b3c4d'",
        ),
        cuda=101,
        fault="invalid-visible-devices",
        meaning="The job asked for a GPU that is not among those it can see.",
    ),
    "cuda-no-kernels": Entry(
        "no kernel image is available",
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "cudaErrorNoKernelImageForDevice",
        "invalid device function",
        Phrase(
            "with CUDA capability sm_",
            r"(?P<sm>\d{2,3})isnotcompatible",
            example="RTX 5080 with CUDA capability sm_120 is not compatible",
        ),
        Phrase(
            "which is of cuda capability",
            r"(?P<capability>\d{1,2}\.\d)",
            example="Found GPU0 Tesla K40m which is of cuda capability 3.5.",
        ),
        Phrase(
            "which is of compute capability",
            r"(?:\(cc\))?(?P<capability>\d{1,2}\.\d)",
            example="Found GPU0 Tesla P40 which is of compute capability (CC) 6.1.",
        ),
        "no longer supports this GPU",
        "CUDNN_STATUS_ARCH_MISMATCH",
        "CUBLAS_STATUS_ARCH_MISMATCH",
        "CUDA GPU is too old",
        "ERROR: running kernels compiled for compute capability",
        "ERROR: likely mismatch of architecture",
        "minimum required Cuda capability is",
        cuda=209,
        fault="torch-arch-unsupported",
    ),
    "cuda-bad-image": Entry(
        "device kernel image is invalid",
        "CUDA_ERROR_INVALID_IMAGE",
        "invalid device symbol",
        suspects=("driver-too-old", "torch-arch-unsupported"),
        decided_by=CHECK_TORCH,
    ),
    "cuda-bad-ptx": Entry(
        "a PTX JIT compilation failed",
        "CUDA_ERROR_INVALID_PTX",
        "cudaErrorInvalidPtx",
        suspects=("driver-too-old", "driver-library-mismatch", "jit-toolchain-broken"),
        decided_by=Decider(
            "gpudoctor check",
            "Reboot if the driver has been upgraded since the boot. This compiles PTX too; if it "
            "passes, the program was built with a later CUDA or for another GPU:",
        ),
    ),
    "cuda-ecc": Entry(
        "uncorrectable ECC error",
        "CUDA_ERROR_ECC_UNCORRECTABLE",
        "cudaErrorECCUncorrectable",
        "GPU had an uncontained error",
        Phrase(
            "volatile double-bit ECC error",
            after=r"detected[1-9]\d{0,9}",
            example="Detected 2 volatile double-bit ECC error(s) in GPU 0.",
        ),
        cuda=214,
        fault="ecc-uncorrectable",
    ),
    "cuda-no-peer": Entry(
        "peer access is not supported between",
        "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
        "peer mapping resources exhausted",
        "failed to open CUDA IPC handle",
        "failed to peer with device",
        "P2P is disabled between NVLINK connected GPUs",
        "support faster communication broadband via P2P",
        Phrase(
            "Verification error @ element",
            r"\d+:val=",
            example="Verification error @ element 1: val = 0.000000, ref = 4.000000",
        ),
        cuda=217,
        fault="nccl-p2p-broken",
        is_a_symptom=True,
        decided_by=FULL_CHECK,
    ),
    "cuda-nvlink": Entry(
        "uncorrectable NVLink error",
        "CUDA_ERROR_NVLINK_UNCORRECTABLE",
        "cudaErrorNvlinkUncorrectable",
        cuda=220,
    ),
    "cuda-contained": Entry(
        "Invalid access of peer GPU memory over nvlink",
        "CUDA_ERROR_CONTAINED",
        cuda=226,
        suspects=("nvlink-error", "app-gpu-fault", "ecc-uncorrectable"),
    ),
    "cuda-system-call": Entry(
        "OS call failed or operation not supported",
        "CUDA_ERROR_OPERATING_SYSTEM",
        cuda=304,
        fault="device-permission",
        is_a_symptom=True,
    ),
    "cuda-assert": Entry(
        "device-side assert triggered",
        "CUDA_ERROR_ASSERT",
        Phrase(
            "Assertion",
            r".{0,200}?failed",
            after=r"block:[\d,]+thread:[\d,]+",
            example="block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` failed.",
        ),
        cuda=710,
        fault="app-gpu-fault",
        meaning="An assertion failed in one of the job's kernels.",
    ),
    "cuda-bad-access": Entry(
        "illegal memory access was encountered",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "cudaErrorIllegalAddress",
        "illegal instruction was encountered",
        "CUDA_ERROR_ILLEGAL_INSTRUCTION",
        _cuda("misaligned address"),
        "CUDA_ERROR_MISALIGNED_ADDRESS",
        _cuda("invalid program counter"),
        _cuda("hardware stack error"),
        _cuda("invalid configuration argument"),
        "too many resources requested for launch",
        "launch timed out and was terminated",
        "CUDA_ERROR_LAUNCH_TIMEOUT",
        "not supported on global/shared address space",
        "CUDA Exception: Warp",
        Phrase(
            "Invalid __global__",
            r"(?:read|write|atomic)ofsize",
            example="Invalid __global__ read of size 4 bytes",
        ),
        cuda=700,
        fault="app-gpu-fault",
        meaning="One of the job's kernels made a GPU fault.",
        is_a_symptom=True,
        decided_by=FULL_CHECK,
    ),
    "cuda-launch": Entry(
        "unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED", "cudaErrorLaunchFailure", cuda=719
    ),
    "cuda-not-ready": Entry(
        "system not yet initialized",
        "CUDA_ERROR_SYSTEM_NOT_READY",
        "cudaErrorSystemNotReady",
        cuda=802,
    ),
    "cuda-mismatch": Entry(
        "unsupported display driver / cuda driver combination",
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        "cudaErrorSystemDriverMismatch",
        "does not match DSO version",
        "Version mismatch: nvidia.ko",
        "Version mismatch: nvidia-modeset.ko",
        "but this NVIDIA driver component has version",
        cuda=803,
    ),
    "cuda-compat": Entry(
        "forward compatibility was attempted on non supported",
        "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "cudaErrorCompatNotSupportedOnDevice",
        cuda=804,
    ),
    "cuda-unknown": Entry(_cuda("unknown error", then=r"(?!\(\d)"), "CUDA_ERROR_UNKNOWN", cuda=999),
}
