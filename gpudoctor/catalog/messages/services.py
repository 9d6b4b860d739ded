"""Fabric Manager, Slurm and containers."""

from gpudoctor.catalog.messages.entry import Entry, Phrase, near

MESSAGES = {
    "fabric-version": Entry(
        (
            near(
                "fabric",
                "match with driver version",
                example="fabric manager interface version 535.86 don't match with driver version "
                "535.104",
            ),
            "Please update with matching NVIDIA driver",
        ),
        fault="fabric-manager-down",
        meaning="Fabric Manager does not start, because its version is not the driver's.",
    ),
    "fabric-stopped": Entry(
        (
            Phrase(
                "nvidia-fabricmanager.service",
                r":(?:failed|(?:control|main)processexited)",
                example="nvidia-fabricmanager.service: Failed with result 'exit-code'.",
            ),
            Phrase(
                "fabric manager service",
                r".{0,200}?active:(?:failed|inactive)",
                example="NVIDIA fabric manager service\nActive: failed (Result: exit-code)",
            ),
            "Failed to start NVIDIA fabric manager",
            "Job for nvidia-fabricmanager.service failed",
            "failed to acquire required privileges to access NVSwitch",
            near(
                "fabric|nvswitch",
                "NVSwitch initialization failed",
                example="fabric manager: NVSwitch initialization failed",
            ),
            "failed to configure all the available GPUs or NVSwitches",
            "Failed to bind NVLink SHARP",
            Phrase(
                "from NVSwitch driver failed with error:",
                r"(?!warning)",
                example="query from NVSwitch driver failed with error:Failed to load the module",
            ),
        ),
        fault="fabric-manager-down",
        unless=("no-nvswitch",),
    ),
    "no-nvswitch": Entry(
        ("NV_WARN_NOTHING_TO_DO",), harmless="Fabric Manager is not needed without an NVSwitch"
    ),
    "gres-count": Entry(
        (
            Phrase(
                "count reported lower than configured",
                after="gpu[:a-z0-9]{0,24}",
                example="gres/gpu count reported lower than configured (3 < 4)",
            ),
            "gres/gpu count too low",
        ),
        fault="gpu-missing",
        meaning="Slurm finds fewer GPUs on the node than it is configured with.",
    ),
    "no-runtime": Entry(
        (
            Phrase(
                "could not select device driver",
                r".{0,40}gpu",
                example='could not select device driver "" with capabilities: [[gpu]].',
            ),
            "unknown or invalid runtime name: nvidia",
            "Unknown runtime specified nvidia",
            "no runtime for nvidia is configured",
            'RuntimeHandler "nvidia" not supported',
            "unresolvable CDI devices nvidia.com",
            "failed to discover GPU vendor from CDI",
            Phrase(
                "nvidia-container-runtime",
                r"(?:hook)?:(?:nosuchfile|executablefilenotfound)",
                example='exec: "nvidia-container-runtime-hook": executable file not found',
            ),
        ),
        fault="container-no-gpu",
        meaning="The container engine has no way to hand over a GPU.",
    ),
    "started-without-gpu": Entry(
        (
            "The NVIDIA Driver was not detected",
            "Could not find any nv files on this host",
            'exec: "nvidia-smi": executable file not found',
            "executable file `nvidia-smi` not found",
            "but no adapters were found",
        ),
        fault="container-no-gpu",
    ),
    "plugin-finds-none": Entry(
        ("did you configure the NVIDIA Container Toolkit",), suspects=("container-no-gpu", "no-gpu")
    ),
    "hook-failed": Entry(
        (
            Phrase(
                "nvidia-container-cli:",
                r"[a-z]{3,20}error",
                example="nvidia-container-cli: ldcache error: process failed",
            ),
        ),
        suspects=(
            "driver-not-loaded",
            "container-no-gpu",
            "driver-library-mismatch",
            "device-permission",
        ),
    ),
    "none-to-allocate": Entry(
        (
            near(
                "allocatefailed",
                "unavailable for nvidia.com/gpu",
                example="Allocate failed: requested number of devices unavailable for "
                "nvidia.com/gpu",
            ),
            "cannot allocate unhealthy devices nvidia.com",
            "Insufficient nvidia.com/gpu",
        ),
        suspects=("gpu-occupied", "gpu-missing", "container-no-gpu"),
    ),
    "unknown-device": Entry(
        (
            Phrase(
                "nvidia-container-cli: device error",
                r".{0,70}unknowndevice",
                example="nvidia-container-cli: device error: 4: unknown device",
            ),
        ),
        suspects=("invalid-visible-devices", "gpu-missing"),
    ),
}
