"""NVML's errors, as nvidia-smi, pynvml and container runtimes print them."""

from gpudoctor.catalog.messages.entry import KERNEL_LOG, NO_DRIVER, PCI, Entry, Phrase, near


def _nvml(text: str) -> Phrase:
    return Phrase(
        text,
        after=r"nvml(?:init)?(?:[^a-z]|error|failed|with|v2){0,12}",
        example=f"Failed to initialize NVML: {text}",
    )


MESSAGES = {
    "nvml-mismatch": Entry(
        "Driver/library version mismatch",
        "NVMLError_LibRmVersionMismatch",
        "RM has detected an NVML/RM version mismatch",
        "ERROR_LIB_RM_VERSION_MISMATCH",
        "Failed to initialize NVML: Function Not Found",
        "Mismatch in versions between nvidia-smi and NVML",
        nvml=18,
    ),
    "nvml-stub": Entry(
        "in GDK package is a stub library",
        fault="driver-library-mismatch",
        meaning="The toolkit's stub of NVML was loaded in place of the driver's library.",
    ),
    "nvml-no-driver": Entry(
        "communicate with the NVIDIA driver",
        _nvml("Driver Not Loaded"),
        "NVIDIA driver is not loaded",
        nvml=9,
    ),
    "nvml-no-library": Entry(
        "NVML Shared Library Not Found",
        "NVMLError_LibraryNotFound",
        "find libnvidia-ml.so library",
        "could not load NVML library",
        "nvml functionality, but that lib",
        nvml=12,
    ),
    "nvml-denied": Entry(
        Phrase(
            "Insufficient Permissions",
            after=r"nvml[^/]{0,40}",
            example="Failed to initialize NVML: Insufficient Permissions",
        ),
        "NVMLError_NoPermission",
        Phrase(
            "could not open the device file /dev/nvidia",
            r"[a-z0-9]{1,9}\((?:perm|oper)",
            example="could not open the device file /dev/nvidiactl (Permission denied).",
        ),
        Phrase(
            "/dev/nvidia",
            r"(?:ctl|\d{1,2})(?:,[a-z]{5,24}\)=1e(?:acces|perm)|:permissiondenied)",
            example='openat(AT_FDCWD, "/dev/nvidiactl", O_RDWR|O_CLOEXEC) = -1 EACCES',
        ),
        nvml=4,
    ),
    "nvml-blocked": Entry("GPU access blocked by the operating system", nvml=17),
    "nvml-unknown": Entry(
        "Failed to initialize NVML: Unknown Error",
        near(
            "nvmlinit",
            "NVMLError_Unknown",
            example="nvmlInit()\npynvml.NVMLError_Unknown: Unknown Error",
        ),
        Phrase(
            "nvml error: unknown error",
            after="initializationerror:",
            example="initialization error: nvml error: unknown error",
        ),
        nvml=999,
    ),
    "nvml-unusable": Entry(
        "Can't initialize NVML",
        suspects=("driver-library-mismatch", "container-lost-gpu", "driver-not-loaded"),
        weight="routine",
    ),
    "gpu-lost": Entry(
        Phrase(
            "Unable to determine the device handle for GPU",
            rf"(?:\d{{1,2}}:)?(?:{PCI})?:gpuislost",
            example="Unable to determine the device handle for GPU1: 0000:1B:00.0: GPU is lost",
        ),
        Phrase(
            "GPU is lost",
            after=r"(?:error|failed|nvml).{0,40}",
            example="nvmlDeviceGetMemoryInfo failed: GPU is lost",
        ),
        "Reboot the system to recover this GPU",
        "fallen off the bus",
        Phrase(
            "Refused to change power state, currently in D3",
            after=rf"nvidia{PCI}:",
            example="nvidia 0000:1a:00.0: Refused to change power state, currently in D3",
        ),
        Phrase(
            "Refused to change power state from D3",
            r"(?:hot|cold)tod0",
            rf"nvidia{PCI}:",
            example="nvidia 0000:1a:00.0: Refused to change power state from D3hot to D0",
        ),
        Phrase(
            "Unable to change power state from D3cold",
            after=rf"nvidia{PCI}:",
            example="nvidia 0000:1a:00.0: Unable to change power state from D3cold to D0, "
            "device inaccessible",
        ),
        fault="gpu-fell-off-bus",
        weight="reboot",
    ),
    "no-handle": Entry(
        Phrase(
            "Unable to determine the device handle for GPU",
            rf"(?:\d{{1,2}}:)?(?:{PCI})?:(?:unknownerror|notfound)",
            example="Unable to determine the device handle for GPU1: 0000:1B:00.0: Not Found",
        ),
        "error getting device handle for index",
        suspects=("gpu-fell-off-bus", "gsp-timeout", "gpu-init-failed"),
        decided_by=KERNEL_LOG,
    ),
    "gpu-needs-reset": Entry("GPU requires reset", fault="reset-required", weight="reset"),
    "smi-no-devices": Entry(
        "No devices were found",
        Phrase(
            "No devices found",
            after="nvidiasmi.{0,8}",
            example="$ nvidia-smi -L\nNo devices found.",
        ),
        suspects=("gpu-init-failed", "gpu-fell-off-bus", "container-no-gpu", "no-gpu"),
        decided_by=KERNEL_LOG,
    ),
    "smi-errors": Entry(
        # It has no phrase, because the table reader finds it.
        suspects=("gsp-timeout", "reset-required", "gpu-fell-off-bus"),
        decided_by=KERNEL_LOG,
    ),
    "no-driver": Entry(
        "Found no NVIDIA driver on your system",
        "kernel driver does not appear to be running on this host",
        "nvidia-smi: command not found",
        "nvidia-smi: not found",
        "Failed to infer device type",
        "Unable to determine the number of GPUs",
        "Command 'nvidia-smi' not found",
        "Waiting for gres.conf file /dev/nvidia",
        "stat gres.conf file /dev/nvidia",
        "/proc/driver/nvidia/version: No such file",
        Phrase(
            "cannot access '/dev/nvidia",
            r"(?:0|ctl)?:nosuch",
            example="ls: cannot access '/dev/nvidia*': No such file or directory",
        ),
        "no NVIDIA GPU device is present",
        "Failed to query NVIDIA devices",
        "Failed to initialize the NVIDIA kernel module",
        "RuntimeError: 0 active drivers",
        suspects=NO_DRIVER,
    ),
    "no-libcuda": Entry(
        "unable to find libcuda.so DSO",
        "cuInit: UNKNOWN ERROR (303)",
        suspects=("cuda-library-missing", *NO_DRIVER),
    ),
}
