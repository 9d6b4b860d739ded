"""The kernel and its modules. Xids and their like go through parse/kernel_log."""

from gpudoctor.catalog.messages.entry import PCI, Entry, Phrase, near

_MODULE = r"nvidia[a-z0-9]{0,20}(?:\.ko[.a-z]{0,4})?:?"

MESSAGES = {
    "module-unsigned": Entry(
        tuple(
            Phrase(text, after=_MODULE)
            for text in (
                *("Key was rejected by service", "Required key not available"),
                "Operation not permitted",
            )
        ),
        fault="kernel-module-rejected",
        summary="The kernel refused NVIDIA's module, which is not signed with a key that it "
        "trusts.",
        advice="Under Secure Boot, install a signed module or enrol the key with mokutil --import.",
        command="mokutil --sb-state",
    ),
    "module-unbuilt": Entry(
        (
            Phrase(
                "not found in directory /lib/modules", after="modulenvidia(?!uvm)[a-z0-9]{0,12}"
            ),
            "FATAL: Module nvidia not found",
            Phrase("Failed to find module 'nvidia", r"(?!uvm|peermem|fs|drm)"),
            *(
                Phrase(text, after=_MODULE)
                for text in (
                    "Exec format error",
                    "Invalid module format",
                    "Unknown symbol in module",
                )
            ),
            near("nvidia", "Bad return status for module build on kernel"),
        ),
        fault="kernel-module-rejected",
        summary="There is no NVIDIA module that fits the running kernel.",
        advice="Install this kernel's headers, then build the module and load it:",
        command="sudo dkms autoinstall && sudo modprobe nvidia",
    ),
    "module-no-device": Entry(
        (
            Phrase("could not insert 'nvidia", r"[a-z0-9]{0,16}:(?:nosuchdevice|invalidargument)"),
            "Unable to load the kernel module 'nvidia.ko",
        ),
        suspects="kernel-module-rejected driver-not-loaded no-gpu",
        command="sudo dmesg | gpudoctor explain",
    ),
    "rival-driver": Entry(
        (
            "NVIDIA probe routine was not called",
            "is already bound to nouveau",
            "Nouveau kernel driver is currently in use",
        ),
        fault="driver-not-loaded",
        summary="Another driver has the GPU, so NVIDIA's cannot take it.",
        advice="Blacklist nouveau in modprobe.d, rebuild the initramfs, and reboot. To see who "
        "has it:",
        command="lspci -k -d 10de:",
    ),
    "probe-failed": Entry(
        (
            "NVIDIA probe routine failed",
            "None of the NVIDIA devices were initialized",
            "None of the NVIDIA graphics adapters were initialized",
            "Failed to initialize the NVIDIA GPU",
            "Failed to allocate NvKmsKapiDevice",
            Phrase("Direct firmware load for nvidia/", r".{0,40}gsp", rf"nvidia{PCI}:"),
        ),
        suspects="gpu-init-failed kernel-module-rejected gpu-fell-off-bus",
        command="sudo dmesg | gpudoctor explain",
    ),
    "gsp-not-started": Entry(
        ("unexpected WPR2 already up", "Cannot initialize GSP firmware RM"),
        fault="gpu-init-failed",
        summary="The GPU's firmware did not start.",
        advice="Power the machine off and on. A restart may leave the firmware as it is.",
        action="reboot",
    ),
    "pcie-errors": Entry(
        (Phrase("PCIe Bus Error: severity", after=rf"nvidia{PCI}:(?:aer:)?"),),
        fault="pcie-degraded",
        summary="The GPU's PCIe link reports errors.",
        severity="warning",
        action="inspect-hardware",
    ),
    "overheated": Entry(
        (
            "due to thermal violation",
            "violations due to thermal",
            "exceeded user-specified maximum allowed temperature",
        ),
        fault="thermal-throttle",
        action="inspect-hardware",
        severity="warning",
    ),
    "wrong-results": Entry(
        (Phrase("GPUs: GPU 0:", r".{0,160}?faulty"),),  # gpu-burn
        suspects="compute-mismatch memory-corruption",
        command="gpudoctor check --level full",
    ),
    "narrow-link": Entry(
        (),  # from the lspci reader
        suspects="pcie-degraded",
        command="gpudoctor check --level full",
        severity="warning",
    ),
    "remap-failed": Entry(
        (
            "had uncorrectable memory errors and row remapping failed",
            "row remapping failure has been detected",
        ),
        fault="row-remap-failed",
        action="inspect-hardware",
    ),
    "mig-pending": Entry(
        (Phrase("MIG mode is in pending", rf"(?:en|dis)ablestate(?:forgpu{PCI})?"),),
        fault="mig-mode-pending",
        action="reset-gpu",
        severity="warning",
    ),
    "mig-starred": Entry(
        (),  # from the table reader
        suspects="mig-mode-pending",
        command="nvidia-smi --query-gpu=index,mig.mode.current,mig.mode.pending --format=csv",
        severity="warning",
    ),
    "mig-empty": Entry(
        (
            "has no MIG devices configured",
            "No MIG devices associated with",
            "migEnabled=true was not configured correctly",
            "No GPU instances found",
            "No compute instances found",
        ),
        fault="mig-no-instances",
        command="sudo nvidia-smi mig -cgi 0 -C",
    ),
    "no-card": Entry(
        ("NVRM: No NVIDIA GPU found", "No NVIDIA graphics adapter found"), fault="no-gpu"
    ),
    "no-address-space": Entry(
        (
            "I/O region assigned to your NVIDIA device is invalid",
            "64-bit BAR mapped above 4GB",
            Phrase("NVRM: BAR", r"[01]is0m"),
        ),
        fault="gpu-init-failed",
        summary="The firmware gave the GPU no address space.",
        advice="Turn on Above 4G Decoding in the BIOS, or boot with pci=realloc.",
    ),
    "no-power": Entry(
        (
            "does not have the necessary power cables connected",
            "insufficient external power",
            "GPU because it is insufficiently powered",
        ),
        fault="gpu-init-failed",
        summary="The GPU's power cables are not delivering.",
        advice="Check its power cables and the supply.",
        action="inspect-hardware",
    ),
    "gsp-silent": Entry(
        (
            "Timeout waiting for RPC from GSP",
            "waiting for RPC response from GPU",
            "rpcRecvPoll timedout",
        ),
        fault="gsp-timeout",
        action="reset-gpu",
    ),
    "driver-stuck": Entry(
        (
            Phrase("blocked for more than", after=r"task(?:nvidia|nv|uvm)[a-z0-9/]{0,14}:\d+"),
            "Error while waiting for GPU progress",
            "GPU is probably locked",
            "Failed to query display engine channel state",
            Phrase("soft lockup - CPU", r"\d+stuckfor\d+snvidia"),
            Phrase("blocked for more than", r".{0,1400}?/0x[0-9a-f]{1,5}nvidia"),
            Phrase(
                "nvidia-smi",
                after=r"\d(?:pts/\d+|tty\d)?dl?(?:[a-z]{3}\d\d|\d\d:\d\d)\d+:\d\d[/a-z]{0,12}",
            ),
        ),
        suspects="driver-hung gsp-timeout gpu-fell-off-bus",
    ),
    "kernel-oops": Entry(
        tuple(
            Phrase(text, r".{0,900}?rip:0010:[a-z0-9.]{4,70}/0x[0-9a-f]{1,5}nvidia")
            for text in (
                "kernel NULL pointer dereference",
                "unable to handle page fault",
                "general protection fault",
            )
        ),
        fault="driver-crashed",
        summary="The kernel crashed inside NVIDIA's module.",
        advice="Reboot. If it happens again, install another release of the driver.",
        action="reboot",
    ),
    "sleep-refused": Entry(
        ("attempted without driver procfs suspend interface",),
        fault="sleep-unsafe",
        summary="The driver is set to preserve memory, but nothing tells it of a sleep.",
        command="gpudoctor fix --survive-sleep",
        severity="warning",
    ),
    "resume-refused": Entry(
        (Phrase("nv_pmops_freeze", r".{0,600}?(?:failedtoloadimage|resumefailed)"),),
        fault="sleep-unsafe",
        summary="The driver, loaded from the initramfs, refused to resume from hibernation.",
        advice="Take the nvidia modules out of the initramfs, and rebuild it.",
        severity="warning",
    ),
    "sleep-failed": Entry(
        (Phrase("nv_pmops_suspend", r".{0,24}returns[1-9]"),),
        suspects="sleep-unsafe",
        severity="warning",
    ),
    "uvm-missing": Entry(
        (
            Phrase("/dev/nvidia-uvm", r"(?:tools)?[:(,]{0,2}(?:[a-z]{0,18}\)=1enoent\()?nosuch"),
            "Module nvidia-uvm not found",
            "Could not load UVM kernel module",
            "UVM kernel module loading failed",
            Phrase("could not insert 'nvidia", r"[a-z0-9]{0,10}uvm"),
        ),
        fault="uvm-node-broken",
        command="gpudoctor fix",
    ),
    "uvm-refuses": Entry(
        (Phrase("/dev/nvidia-uvm", r".{0,24}?input/outputerror"),),
        fault="uvm-bad-state",
        command="gpudoctor fix --reset-uvm",
        action="reload-uvm",
    ),
    "uvm-in-use": Entry(
        ("Module nvidia_uvm is in use",),
        suspects="uvm-bad-state",
        command="gpudoctor fix --reset-uvm --dry-run",
    ),
    "iommu-fault": Entry(
        (Phrase("AMD-Vi: Event logged [IO_PAGE_FAULT", after=rf"nvidia{PCI}:"),),
        fault="nccl-p2p-broken",
        summary="The IOMMU is blocking a GPU's transfers.",
        advice="Boot with iommu=pt, or on bare metal turn ACS off. Until then:",
        command="export NCCL_P2P_DISABLE=1",
    ),
    "iommu-fault-of-some-device": Entry(
        (
            *(
                Phrase(f"DMAR: [DMA {way}", r"[a-z]{0,7}requestdevice(?!(?:0x)?00:)")
                for way in ("Write", "Read")
            ),
            Phrase("Event logged [IO_PAGE_FAULT device=", r"(?!(?:0000:)?00:)"),
        ),
        suspects="nccl-p2p-broken",
        command="gpudoctor check --level full",
        severity="info",
    ),
    "acs-on": Entry(
        (),  # from the lspci reader
        suspects="nccl-p2p-broken",
        command="gpudoctor check --level full",
        severity="info",
    ),
}
