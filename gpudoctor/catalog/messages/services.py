"""Fabric Manager and containers."""

from gpudoctor.catalog.messages.entry import Decider, Entry, Phrase, near

_DRIVER_FILE = r"[a-z0-9/.]{0,80}?(?:nvidia|libcuda|libnv).{0,400}?nosuch"

MESSAGES = {
    "fabric-version": Entry(
        near(
            "fabric",
            "match with driver version",
            example="fabric manager interface version 535.86 don't match with driver version "
            "535.104",
        ),
        "Please update with matching NVIDIA driver",
        fault="fabric-manager-down",
        meaning="Fabric Manager does not start, because its version is not the driver's.",
    ),
    "fabric-stopped": Entry(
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
        "failed to configure all the available GPUs or NVSwitches",
        Phrase(
            "from NVSwitch driver failed with error:",
            r"(?!warning)",
            example="query from NVSwitch driver failed with error:Failed to load the module",
        ),
        fault="fabric-manager-down",
        unless=("no-nvswitch",),
    ),
    "no-nvswitch": Entry(
        "NV_WARN_NOTHING_TO_DO", harmless="a machine without NVSwitches needs no Fabric Manager"
    ),
    "nvls-refused": Entry(
        "Failed to bind NVLink SHARP",
        fault="fabric-manager-down",
        meaning="NCCL could not set up NVLink SHARP, which Fabric Manager provides.",
        is_a_symptom=True,
        weight="survivable",
    ),
    "no-imex": Entry(
        near("mnnvl", "is available but not working", example="MNNVL is available but not working"),
        fault="fabric-manager-down",
        meaning="NVLink between the nodes is not usable, usually because IMEX is not set up.",
    ),
    "switch-fatal": Entry(
        "detected NVSwitch fatal error",
        fault="nvlink-error",
        meaning="Fabric Manager saw a fatal error on an NVSwitch.",
        weight="reboot",
    ),
    "no-runtime": Entry(
        Phrase(
            "could not select device driver",
            r".{0,40}gpu",
            example='could not select device driver "" with capabilities: [[gpu]].',
        ),
        "unknown or invalid runtime name: nvidia",
        "Unknown runtime specified nvidia",
        "failed to discover GPU vendor from CDI",
        Phrase(
            "nvidia-container-runtime",
            r"(?:hook)?:(?:nosuchfile|executablefilenotfound)",
            example='exec: "nvidia-container-runtime-hook": executable file not found',
        ),
        fault="container-no-gpu",
        meaning="The container engine has no way to hand over a GPU.",
    ),
    "no-runtime-class": Entry(
        "no runtime for nvidia is configured",
        'RuntimeHandler "nvidia" not supported',
        fault="container-runtime-broken",
        meaning="The node's container runtime does not know NVIDIA's.",
    ),
    "started-without-gpu": Entry(
        "The NVIDIA Driver was not detected",
        "Could not find any nv files on this host",
        'exec: "nvidia-smi": executable file not found',
        "executable file `nvidia-smi` not found",
        "but no adapters were found",
        fault="container-no-gpu",
    ),
    "plugin-finds-none": Entry(
        "did you configure the NVIDIA Container Toolkit", suspects=("container-no-gpu", "no-gpu")
    ),
    "cdi-unwritten": Entry(
        Phrase(
            "unresolvable CDI devices",
            r".{0,40}nvidia",
            example="unresolvable CDI devices nvidia.com/gpu=all",
        ),
        fault="container-runtime-broken",
        meaning="The container engine has no CDI file that describes this GPU.",
    ),
    "cdi-stale": Entry(
        *(
            Phrase(text, _DRIVER_FILE, example=f"{text} `/usr/lib/libcuda.so.550.54`: No such file")
            for text in (
                *("error stat'ing file", "crun: cannot stat", "error mounting"),
                *("failed to fulfil mount request: open", "failed to stat CDI host device"),
            )
        ),
        "failed to stat CDI host device /dev/dri",
        fault="container-runtime-broken",
        meaning="The container is to be given a file of the driver's that the host no longer has.",
    ),
    "hook-broken": Entry(
        Phrase(
            "nvidia-container-cli:",
            r"(?:mount|ldcache|container|detection)error|initializationerror:driver(?:rpc)?error",
            example="nvidia-container-cli: ldcache error: process failed",
        ),
        Phrase(
            "error executing hook",
            r"[a-z/]{0,30}nvidia",
            example="error executing hook `/usr/bin/nvidia-cdi-hook` (exit code: 1)",
        ),
        Phrase(
            "error running createContainer hook",
            r".{0,300}?(?:nvidia|ldcache|ldconfig|libcuda|flagprovidedbutnotdefined|nohelptopic)",
            example="error running createContainer hook #0: error updating ldcache",
        ),
        "invoking the NVIDIA Container Runtime Hook directly",
        fault="container-runtime-broken",
        meaning="NVIDIA's hook failed while it set the container up.",
        is_a_symptom=True,
    ),
    "hook-failed": Entry(
        Phrase(
            "nvidia-container-cli:",
            r"[a-z]{3,20}error",
            example="nvidia-container-cli: initialization error: something new",
        ),
        suspects=(
            "container-runtime-broken",
            "driver-not-loaded",
            "driver-library-mismatch",
            "device-permission",
        ),
    ),
    "none-to-allocate": Entry(
        near(
            "allocatefailed",
            "unavailable for nvidia.com/gpu",
            example="Allocate failed: requested number of devices unavailable for nvidia.com/gpu",
        ),
        "cannot allocate unhealthy devices nvidia.com",
        "Insufficient nvidia.com/gpu",
        "OutOfnvidia.com/gpu",
        "requested number of GPUs unavailable",
        suspects=("gpu-occupied", "scheduler-misconfigured", "gpu-missing", "container-no-gpu"),
        decided_by=Decider(
            "kubectl describe nodes | grep -e ^Name: -e nvidia.com/gpu",
            "A node that offers no GPUs lacks a working device plug-in. One that offers some may "
            "have given them all out, or lack the pod's CPUs or memory. To see:",
        ),
    ),
    "unknown-device": Entry(
        Phrase(
            "nvidia-container-cli: device error",
            r".{0,70}unknowndevice",
            example="nvidia-container-cli: device error: 4: unknown device",
        ),
        suspects=("invalid-visible-devices", "gpu-missing"),
    ),
}
