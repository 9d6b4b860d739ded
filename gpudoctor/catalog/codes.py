"""CUDA's error codes, from cuda.h."""

OUT_OF_MEMORY, NOT_INITIALIZED, INSUFFICIENT_DRIVER, UNAVAILABLE = 2, 3, 35, 46
NO_DEVICE, INVALID_DEVICE, NO_KERNEL_IMAGE, OPERATING_SYSTEM = 100, 101, 209, 304
LAUNCH_FAILED, NOT_READY, UNKNOWN = 719, 802, 999
NO_PTX_COMPILER = (NO_KERNEL_IMAGE, 218, 221, 223)  # for our own kernels: it is missing, or off

# These codes mean the same fault in our own test and in a log.
FAULT_OF_CODE = {
    **dict.fromkeys((34, 803, 804), "driver-library-mismatch"),
    **dict.fromkeys((INSUFFICIENT_DRIVER, 36, 222), "driver-too-old"),
    214: "ecc-uncorrectable",
    220: "nvlink-error",
    NOT_READY: "fabric-manager-down",
}
