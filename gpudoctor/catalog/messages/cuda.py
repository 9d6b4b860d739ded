"""CUDA's errors, by their runtime text and their runtime and driver names."""

from gpudoctor.catalog.messages.entry import CHECK_TORCH, NO_DRIVER, Entry, Phrase, near

_CODE = r"[:=(]{0,2}(?:code=?)?(?P<code>\d{1,3})(?![.:]?\d*[gmk]i?b)"


def _cuda(text: str) -> Phrase:
    """For words that mean a CUDA error only when something has just said so."""
    lead = (
        r"(?:cuda(?:runtime|driver)?(?:error|failure|exception|initialization)|cudasuccess|cudaerr"
        r"|cu(?:da)?(?:malloc|mem|init|set|get|ctx|device|host|stream|event)[a-z]*(?:\(.{0,40}\))?"
        r"|cudacheckfail.{0,120}|alreadysetanerror|cudadriver|cuda)"
    )
    filler = r"(?:[^a-z]|error|failed|failure|returned|status|with|code|vs){0,24}"
    return Phrase(text, after=lead + filler, then=r"(?!:kill)")


MESSAGES = {
    "cuda-number": Entry(
        tuple(
            Phrase(text, _CODE)
            for text in (
                *("CUDA error", "cuda runtime error", "Cuda failure", "cudaSetDevice err"),
                *("cuInit err", "cuInit failed", "cuInit returned", "cudart init failure"),
                *("cuda driver library init failure", "cudaGetDeviceCount returned"),
                *("cudaGetDeviceCount err", "failed to get device context"),
                *("failed to initialize CUDA", "cuInit: UNKNOWN ERROR"),
                "CUDA initialization failure with error",
            )
        )
    ),
    "cuda-memory": Entry(
        (_cuda("out of memory"), "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation"), cuda=2
    ),
    "cuda-uninitialised": Entry(
        (
            _cuda("initialization error"),
            "CUDA_ERROR_NOT_INITIALIZED",
            "cudaErrorInitializationError",
            "CUDA driver initialization failed",
        ),
        cuda=3,
    ),
    "cuda-stub": Entry(("driver is a stub library", "CUDA_ERROR_STUB_LIBRARY"), cuda=34),
    "cuda-old-driver": Entry(
        (
            "driver version is insufficient for CUDA runtime",
            "cudaErrorInsufficientDriver",
            Phrase(
                "NVIDIA driver on your system is too old", r"(?:\(foundversion(?P<api>\d{4,5})\))?"
            ),
            "not supported in the installed CUDA driver",
            "PTX was compiled with an unsupported toolchain",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            "cudaErrorUnsupportedPtxVersion",
            Phrase("unsatisfied condition:", r"(?:cuda|driver)=?\d|brand="),
            "your nvidia driver is too old or missing",
            "unsupported CUDA version: driver",
            "CUDA driver is too old",
            "NVIDIA driver too old",
            Phrase("built for NVIDIA Driver Release", r".{0,160}compatibilitymodeisunavailable"),
        ),
        cuda=35,
    ),
    "cuda-busy": Entry(
        (
            "busy or unavailable",
            "CUDA_ERROR_DEVICE_UNAVAILABLE",
            "cudaErrorDevicesUnavailable",
            "exclusive-thread device already in use",
            "CUDA_ERROR_CONTEXT_ALREADY_IN_USE",
            "cuDevicePrimaryCtxRetain: CUDA_ERROR_INVALID_DEVICE",
        ),
        cuda=46,
    ),
    "cuda-no-device": Entry(
        (
            "no CUDA-capable device is detected",
            "CUDA_ERROR_NO_DEVICE",
            "cudaErrorNoDevice",
            "No CUDA GPUs are available",
            "only supported with GPUs, no GPUs found",
            "No supported gpu backend found",
            "no compatible GPUs were discovered",
            "No visible GPU devices",
        ),
        cuda=100,
        suspects=f"invalid-visible-devices {NO_DRIVER}",
    ),
    "cuda-ordinal": Entry(
        (
            # A context is asked for on a device already found, so there it means a taken one.
            Phrase("invalid device ordinal", after=r"(?<!ctxretain:cudaerrorinvaliddevice:)"),
            Phrase("CUDA_ERROR_INVALID_DEVICE", r"(?!function|pointer)", r"(?<!ctxretain:)"),
            Phrase("adjusted local rank", r"\d+isoutofbounds"),
            "AssertionError: Invalid device id",
            "is larger than the number of available GPUs",
            "number of required GPUs exceeds the total number",
            "CUDA_VISIBLE_DEVICES is set to empty string",
            "but torch.cuda.device_count() is",
            "device >= 0 && device < num_gpus",
            near("requestedgpu", "but your machine only has"),
            Phrase("invalid literal for int() with base 10:", r"(?:gpu|mig)[0-9a-f]{8}"),
        ),
        cuda=101,
        fault="invalid-visible-devices",
        summary="The job asked for a GPU that is not among those it can see.",
        advice="Ordinals count from 0 among the visible GPUs: with CUDA_VISIBLE_DEVICES=2,3, use "
        "cuda:0 and cuda:1. Start no more ranks than GPUs, and give torch.load a map_location.",
        command="nvidia-smi -L; printenv CUDA_VISIBLE_DEVICES",
        action="fix-job",
    ),
    "cuda-no-kernels": Entry(
        (
            "no kernel image is available",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "cudaErrorNoKernelImageForDevice",
            "invalid device function",
            Phrase("with CUDA capability sm_", r"(?P<sm>\d{2,3})isnotcompatible"),
            Phrase("which is of cuda capability", r"(?P<capability>\d{1,2}\.\d)"),
            Phrase("which is of compute capability", r"(?:\(cc\))?(?P<capability>\d{1,2}\.\d)"),
            "no longer supports this GPU",
            "is only supported on GPUs with compute capability",
            "only supports Ampere GPUs or newer",
            "a PTX JIT compilation failed",
            "CUDNN_STATUS_ARCH_MISMATCH",
            "CUBLAS_STATUS_ARCH_MISMATCH",
            "CUDA GPU is too old",
            "CUDA_ERROR_INVALID_PTX",
            "invalid value for --gpu-architecture",
            "is not defined for option 'gpu-name",
            "minimum required Cuda capability is",
            "too old to be supported by the triton",
        ),
        cuda=209,
    ),
    "cuda-bad-image": Entry(
        ("device kernel image is invalid", "CUDA_ERROR_INVALID_IMAGE"),
        suspects="driver-too-old torch-arch-unsupported",
        command=CHECK_TORCH,
    ),
    "cuda-ecc": Entry(
        (
            "uncorrectable ECC error",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "cudaErrorECCUncorrectable",
            "volatile double-bit ECC error",
            "uncontained ECC error",
        ),
        cuda=214,
        fault="ecc-uncorrectable",
        advice="Stop the GPU's jobs and reset it; if the error returns, contact the vendor. On "
        "that machine, this says which GPU it is:",
        command="gpudoctor check",
        action="reset-gpu",
    ),
    "cuda-no-peer": Entry(
        (
            "peer access is not supported between",
            "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
            "peer mapping resources exhausted",
            "failed to open CUDA IPC handle",
            "failed to peer with device",
            "P2P is disabled between NVLINK connected GPUs",
            "P2P test failed",
            "support faster communication broadband via P2P",
            Phrase("Verification error @ element", r"\d+:val="),
        ),
        cuda=217,
        fault="nccl-p2p-broken",
        command="export NCCL_P2P_DISABLE=1",
    ),
    "cuda-nvlink": Entry(
        (
            "uncorrectable NVLink error",
            "CUDA_ERROR_NVLINK_UNCORRECTABLE",
            "cudaErrorNvlinkUncorrectable",
        ),
        cuda=220,
    ),
    "cuda-contained": Entry(
        ("Invalid access of peer GPU memory over nvlink", "CUDA_ERROR_CONTAINED"),
        cuda=226,
        suspects="nvlink-error app-gpu-fault ecc-uncorrectable",
    ),
    "cuda-system-call": Entry(
        ("OS call failed or operation not supported", "CUDA_ERROR_OPERATING_SYSTEM"), cuda=304
    ),
    "cuda-assert": Entry(
        (
            "device-side assert triggered",
            "CUDA_ERROR_ASSERT",
            Phrase("Assertion", r".{0,200}?failed", after=r"block:[\d,]+thread:[\d,]+"),
        ),
        cuda=710,
        fault="app-gpu-fault",
        summary="An assertion failed in one of the job's kernels.",
        advice="Usually a label or an index is out of range. Run that batch on the CPU for a plain "
        "error, or set this before the job to get the true line:",
        command="export CUDA_LAUNCH_BLOCKING=1",
        action="fix-job",
    ),
    "cuda-bad-access": Entry(
        (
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
            Phrase("Invalid __global__", r"(?:read|write|atomic)ofsize"),
        ),
        cuda=700,
        fault="app-gpu-fault",
        summary="One of the job's kernels made a GPU fault.",
        advice="This is usually the application's bug; if it happens on one GPU alone, suspect the "
        "GPU. Run it under compute-sanitizer, or set this before the job to get the true line:",
        command="export CUDA_LAUNCH_BLOCKING=1",
        action="fix-job",
    ),
    "cuda-launch": Entry(
        ("unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED", "cudaErrorLaunchFailure"),
        cuda=719,
    ),
    "cuda-not-ready": Entry(
        ("system not yet initialized", "CUDA_ERROR_SYSTEM_NOT_READY", "cudaErrorSystemNotReady"),
        cuda=802,
    ),
    "cuda-mismatch": Entry(
        (
            "unsupported display driver / cuda driver combination",
            "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            "cudaErrorSystemDriverMismatch",
            "does not match DSO version",
            "Version mismatch: nvidia.ko",
            "Version mismatch: nvidia-modeset.ko",
            "but this NVIDIA driver component has version",
        ),
        cuda=803,
    ),
    "cuda-compat": Entry(
        (
            "forward compatibility was attempted on non supported",
            "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            "cudaErrorCompatNotSupportedOnDevice",
        ),
        cuda=804,
    ),
    "cuda-unknown": Entry(
        (
            _cuda("unknown error")._replace(then=r"(?!\(\d)"),
            "CUDA_ERROR_UNKNOWN",
        ),
        cuda=999,
    ),
}
