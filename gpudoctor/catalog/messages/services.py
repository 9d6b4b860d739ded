"""Fabric Manager, Slurm and containers."""

from gpudoctor.catalog.messages.entry import Entry, Phrase, near
from gpudoctor.model.gpu import RESTART_FABRIC

MESSAGES = {
    "fabric-version": Entry(
        (
            near("fabric", "match with driver version"),
            "Please update with matching NVIDIA driver",
        ),
        fault="fabric-manager-down",
        summary="Fabric Manager does not start, because its version is not the driver's.",
        advice="Install the Fabric Manager package of exactly the driver's version. Then:",
        command="sudo systemctl start nvidia-fabricmanager",
    ),
    "fabric-stopped": Entry(
        (
            Phrase("nvidia-fabricmanager.service", r":(?:failed|(?:control|main)processexited)"),
            Phrase("fabric manager service", r".{0,200}?active:(?:failed|inactive)"),
            "Failed to start NVIDIA fabric manager",
            "Job for nvidia-fabricmanager.service failed",
            "failed to acquire required privileges to access NVSwitch",
            near("fabric|nvswitch", "NVSwitch initialization failed"),
            "failed to configure all the available GPUs or NVSwitches",
            "Failed to bind NVLink SHARP",
            Phrase("from NVSwitch driver failed with error:", r"(?!warning)"),
        ),
        fault="fabric-manager-down",
        advice="If Fabric Manager has not run since boot, just start it. A bare restart can break "
        "NVLS, so otherwise, with no job on any GPU:",
        command=" && ".join(RESTART_FABRIC),
    ),
    "no-nvswitch": Entry(
        ("NV_WARN_NOTHING_TO_DO",), harmless="Fabric Manager is not needed without an NVSwitch"
    ),
    "gres-count": Entry(
        (
            Phrase("count reported lower than configured", after="gpu[:a-z0-9]{0,24}"),
            "gres/gpu count too low",
        ),
        fault="gpu-missing",
        summary="Slurm finds fewer GPUs on the node than it is configured with.",
        advice="On that node, look for the reason:",
        command="sudo dmesg | gpudoctor explain",
        action="inspect-hardware",
    ),
    "no-runtime": Entry(
        (
            Phrase("could not select device driver", r".{0,40}gpu"),
            "unknown or invalid runtime name: nvidia",
            "Unknown runtime specified nvidia",
            "no runtime for nvidia is configured",
            'RuntimeHandler "nvidia" not supported',
            "unresolvable CDI devices nvidia.com",
            "failed to discover GPU vendor from CDI",
            Phrase("nvidia-container-runtime", r"(?:hook)?:(?:nosuchfile|executablefilenotfound)"),
        ),
        fault="container-no-gpu",
        summary="The container engine has no way to hand over a GPU.",
        advice="Install the NVIDIA Container Toolkit on the host. For Docker, then:",
        command="sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart "
        "docker",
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
        advice="Start it again with --gpus all, or its runtime's own GPU option.",
        action="restart-container",
    ),
    "plugin-finds-none": Entry(
        ("did you configure the NVIDIA Container Toolkit",), suspects="container-no-gpu no-gpu"
    ),
    "hook-failed": Entry(
        (Phrase("nvidia-container-cli:", r"[a-z]{3,20}error"),),
        suspects="driver-not-loaded container-no-gpu driver-library-mismatch device-permission",
    ),
    "none-to-allocate": Entry(
        (
            near("allocatefailed", "unavailable for nvidia.com/gpu"),
            "cannot allocate unhealthy devices nvidia.com",
            "Insufficient nvidia.com/gpu",
        ),
        suspects="gpu-occupied gpu-missing container-no-gpu",
    ),
    "unknown-device": Entry(
        (Phrase("nvidia-container-cli: device error", r".{0,70}unknowndevice"),),
        suspects="invalid-visible-devices gpu-missing",
    ),
}
