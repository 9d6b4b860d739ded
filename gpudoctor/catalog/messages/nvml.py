"""NVML's errors, as nvidia-smi, pynvml and container runtimes print them."""

from gpudoctor.catalog.messages.entry import NO_DRIVER, PCI, Entry, Phrase, near


def _nvml(text: str) -> Phrase:
    return Phrase(text, after=r"nvml(?:init)?(?:[^a-z]|error|failed|with|v2){0,12}")


MESSAGES = {
    "nvml-mismatch": Entry(
        (
            "Driver/library version mismatch",
            "NVMLError_LibRmVersionMismatch",
            "RM has detected an NVML/RM version mismatch",
            "ERROR_LIB_RM_VERSION_MISMATCH",
            "Failed to initialize NVML: Function Not Found",
            "Mismatch in version between nvidia-smi and NVML",
        ),
        nvml=18,
    ),
    "nvml-stub": Entry(
        ("in GDK package is a stub library",),
        fault="driver-library-mismatch",
        summary="The toolkit's stub of NVML was loaded in place of the driver's library.",
        advice="Take CUDA's stubs folder out of the library path. To find it:",
        command="printenv LD_LIBRARY_PATH; ldconfig -p | grep nvidia-ml",
    ),
    "nvml-no-driver": Entry(
        (
            "communicate with the NVIDIA driver",
            _nvml("Driver Not Loaded"),
            "NVIDIA driver is not loaded",
        ),
        nvml=9,
    ),
    "nvml-no-library": Entry(
        (
            "NVML Shared Library Not Found",
            "NVMLError_LibraryNotFound",
            "find libnvidia-ml.so library",
            "libnvidia-ml.so.1: cannot open shared object",
            "could not load NVML library",
            "nvml functionality, but that lib",
        ),
        nvml=12,
    ),
    "nvml-denied": Entry(
        (
            Phrase("Insufficient Permissions", after=r"nvml[^/]{0,40}"),
            "NVMLError_NoPermission",
            Phrase("could not open the device file /dev/nvidia", r"[a-z0-9]{1,9}\((?:perm|oper)"),
            Phrase(
                "/dev/nvidia",
                r"(?:ctl|\d{1,2})(?:,[a-z]{5,24}\)=1e(?:acces|perm)|:permissiondenied)",
            ),
        ),
        nvml=4,
    ),
    "nvml-blocked": Entry(("GPU access blocked by the operating system",), nvml=17),
    "nvml-unknown": Entry(
        (
            "Failed to initialize NVML: Unknown Error",
            near("nvmlinit", "NVMLError_Unknown"),
            Phrase("nvml error: unknown error", after="initializationerror:"),
        ),
        nvml=999,
    ),
    "nvml-unusable": Entry(
        ("Can't initialize NVML",),  # torch says this, and goes on
        suspects="driver-library-mismatch container-lost-gpu driver-not-loaded",
        severity="warning",
    ),
    "gpu-lost": Entry(
        (
            Phrase(
                "Unable to determine the device handle for GPU",
                rf"(?:\d{{1,2}}:)?(?:{PCI})?:(?:gpuislost|unknownerror|notfound)",
            ),
            Phrase("GPU is lost", after=r"(?:error|failed|nvml).{0,40}"),
            "Reboot the system to recover this GPU",
            "fallen off the bus",
            Phrase("Refused to change power state, currently in D3", after=rf"nvidia{PCI}:"),
            Phrase("Unable to change power state from D3cold", after=rf"nvidia{PCI}:"),
            "error getting device handle for index",
        ),
        fault="gpu-fell-off-bus",
        action="reboot",
    ),
    "gpu-needs-reset": Entry(("GPU requires reset",), fault="reset-required", action="reset-gpu"),
    "smi-no-devices": Entry(
        ("No devices were found", Phrase("No devices found", after="nvidiasmi.{0,8}")),
        suspects="gpu-init-failed gpu-fell-off-bus container-no-gpu no-gpu",
        command="sudo dmesg | gpudoctor explain",
    ),
    "smi-errors": Entry(
        (),  # from the table reader
        suspects="gsp-timeout reset-required gpu-fell-off-bus",
        command="sudo dmesg | gpudoctor explain",
    ),
    "no-driver": Entry(
        (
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
            Phrase("cannot access '/dev/nvidia", r"(?:0|ctl)?:nosuch"),
            "no NVIDIA GPU device is present",
            "Failed to query NVIDIA devices",
            "Failed to initialize the NVIDIA kernel module",
            "RuntimeError: 0 active drivers",
        ),
        suspects=NO_DRIVER,
    ),
    "no-libcuda": Entry(
        (
            "libcuda.so.1: cannot open shared object",
            "libcuda.so: cannot open shared object",
            "unable to find libcuda.so DSO",
            "cuInit: UNKNOWN ERROR (303)",
        ),
        suspects=f"cuda-library-missing {NO_DRIVER}",
    ),
}
