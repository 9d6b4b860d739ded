"""The kernel and its modules. Xids and their like are in catalog/kernel_events."""

from gpudoctor.catalog.messages.entry import FULL_CHECK, KERNEL_LOG, PCI, Decider, Entry, Phrase

# A check keeps the kernel's lines that begin with one of these.
LINE_PREFIXES = (
    "NVRM",
    "nvidia",
    "PM: suspend e",
    "PM: hibernation: hib",
    "Lockdown",
    "Loading of",
)
_FATAL = r"=uncorrect(?:ed|able)\(fatal"
_MODULE = r"nvidia[a-z0-9]{0,20}(?:\.ko[.a-z]{0,4})?:?"

MESSAGES = {
    "module-unsigned": Entry(
        *(
            Phrase(text, after=_MODULE, example=f"could not insert 'nvidia': {text}")
            for text in (
                *("Key was rejected by service", "Required key not available"),
                "Operation not permitted",
            )
        ),
        fault="kernel-module-rejected",
        meaning="The kernel refused NVIDIA's module, which is not signed with a key that it "
        "trusts.",
        weight="startup",
    ),
    "module-unbuilt": Entry(
        Phrase(
            "not found in directory /lib/modules",
            after="modulenvidia(?!uvm)[a-z0-9]{0,12}",
            example="FATAL: Module nvidia-current not found in directory /lib/modules/6.1.0",
        ),
        "FATAL: Module nvidia not found",
        Phrase(
            "Failed to find module 'nvidia",
            r"(?!uvm|peermem|fs|drm)",
            example="Failed to find module 'nvidia'",
        ),
        *(
            Phrase(text, after=_MODULE, example=f"could not insert 'nvidia': {text}")
            for text in ("Exec format error", "Invalid module format", "Unknown symbol in module")
        ),
        fault="kernel-module-rejected",
        meaning="There is no NVIDIA module that fits the running kernel.",
        weight="startup",
    ),
    "module-no-device": Entry(
        Phrase(
            "could not insert 'nvidia",
            r"[a-z0-9]{0,16}:(?:nosuchdevice|invalidargument)",
            example="could not insert 'nvidia': No such device",
        ),
        "Unable to load the kernel module 'nvidia.ko",
        suspects=("kernel-module-rejected", "driver-not-loaded", "no-gpu"),
        decided_by=KERNEL_LOG,
        weight="startup",
    ),
    "rival-driver": Entry(
        "is already bound to nouveau",
        "Nouveau kernel driver is currently in use",
        fault="driver-not-loaded",
        meaning="Another driver has the GPU, so NVIDIA's cannot take it.",
        weight="startup",
    ),
    "probe-skipped": Entry(
        "NVIDIA probe routine was not called",
        # That card may be kept for a virtual machine on purpose, with the driver on another.
        suspects=("driver-not-loaded",),
        decided_by=Decider("lspci -k -d 10de:", "Another driver has a GPU. This shows which:"),
        unless=("kept-for-vfio",),
        weight="startup",
    ),
    "probe-failed": Entry(
        "NVIDIA probe routine failed",
        "None of the NVIDIA devices were initialized",
        "None of the NVIDIA graphics adapters were initialized",
        "Failed to initialize the NVIDIA GPU",
        "Failed to allocate NvKmsKapiDevice",
        Phrase(
            "Direct firmware load for nvidia/",
            r".{0,40}gsp",
            rf"nvidia{PCI}:",
            example="nvidia 0000:1a:00.0: Direct firmware load for "
            "nvidia/550.54/gsp_ga10x.bin failed",
        ),
        suspects=("gpu-init-failed", "kernel-module-rejected", "gpu-fell-off-bus"),
        decided_by=KERNEL_LOG,
        weight="startup",
    ),
    "gsp-not-started": Entry(
        "unexpected WPR2 already up",
        "Cannot initialize GSP firmware RM",
        fault="gpu-init-failed",
        meaning="The GPU's firmware did not start.",
        weight="startup",
    ),
    "pcie-errors": Entry(
        Phrase(
            "PCIe Bus Error: severity",
            rf"(?!{_FATAL})",
            after=rf"nvidia{PCI}:(?:aer:)?",
            example="nvidia 0000:1a:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer",
        ),
        fault="pcie-degraded",
        meaning="The GPU's PCIe link reports errors.",
        weight="routine",
    ),
    "pcie-fatal": Entry(
        Phrase(
            "PCIe Bus Error: severity",
            _FATAL,
            rf"nvidia{PCI}:(?:aer:)?",
            example="nvidia 0000:1a:00.0: PCIe Bus Error: severity=Uncorrected (Fatal)",
        ),
        fault="pcie-degraded",
        meaning="The GPU's PCIe link had a fatal error.",
        weight="inspect",
    ),
    "no-card": Entry(
        "NVRM: No NVIDIA GPU found",
        "No NVIDIA graphics adapter found",
        fault="no-gpu",
        weight="startup",
    ),
    "no-address-space": Entry(
        "I/O region assigned to your NVIDIA device is invalid",
        "64-bit BAR mapped above 4GB",
        Phrase("NVRM: BAR", r"[01]is0m", example="NVRM: BAR1 is 0M @ 0x0 (PCI:0000:1a:00.0)"),
        fault="gpu-init-failed",
        meaning="The firmware gave the GPU no address space.",
        weight="startup",
    ),
    "no-power": Entry(
        Phrase(
            "does not have the necessary power cables connected",
            after=rf"(?:gpu{PCI}:gpu)?",
            example="NVRM: GPU 0000:1a:00.0: GPU does not have the necessary power cables "
            "connected.",
        ),
        "insufficient external power",
        "GPU because it is insufficiently powered",
        fault="gpu-init-failed",
        meaning="The GPU's power cables are not delivering.",
        weight="inspect",
    ),
    "gsp-silent": Entry(
        "Timeout waiting for RPC from GSP",
        "waiting for RPC response from GPU",
        "rpcRecvPoll timedout",
        fault="gsp-timeout",
        weight="reset",
    ),
    "driver-stuck": Entry(
        Phrase(
            "blocked for more than",
            after=r"task(?:nvidia|nv|uvm)[a-z0-9/]{0,14}:\d+",
            example="task nvidia-smi:4410 blocked for more than 120 seconds.",
        ),
        "Error while waiting for GPU progress",
        "Failed to query display engine channel state",
        Phrase(
            "soft lockup - CPU",
            r"\d+stuckfor\d+snvidia",
            example="soft lockup - CPU#3 stuck for 22s! [nvidia-smi:4410]",
        ),
        Phrase(
            "blocked for more than",
            r".{0,1400}?/0x[0-9a-f]{1,5}nvidia",
            example="task python:81 blocked for more than 120 "
            "seconds.\nos_acquire_rwlock_write+0x35/0x60 [nvidia]",
        ),
        Phrase(
            "nvidia-smi",
            after=r"\d(?:pts/\d+|tty\d)?dl?(?:[a-z]{3}\d\d|\d\d:\d\d)\d+:\d\d[/a-z]{0,12}",
            example="ann 4410 0.0 0.0 9120 4100 pts/2 D+ 10:22 0:00 nvidia-smi",
        ),
        suspects=("driver-hung", "gsp-timeout", "gpu-fell-off-bus"),
        weight="reboot",
    ),
    "no-dma": Entry(
        "Failed to create a DMA mapping",
        suspects=("cuda-failed",),
        decided_by=Decider(
            "sudo dmesg | grep -i -e swiotlb -e iommu",
            "The driver could not map memory for the GPU. A confidential virtual machine may need "
            "a larger swiotlb= on the kernel's command line. To see:",
        ),
    ),
    "gpu-locked": Entry(
        "GPU is probably locked",
        fault="xid-error",
        meaning="The driver's watchdog found the GPU locked up.",
        is_a_symptom=True,
        weight="job",
    ),
    "kernel-oops": Entry(
        *(
            Phrase(
                text,
                r".{0,900}?rip:0010:[a-z0-9.]{4,70}/0x[0-9a-f]{1,5}nvidia",
                example=f"{text}\nRIP: 0010:_nv000111rm+0x1c/0x2f0 [nvidia]",
            )
            for text in (
                "kernel NULL pointer dereference",
                "unable to handle page fault",
                "general protection fault",
            )
        ),
        fault="driver-crashed",
        meaning="The kernel crashed inside NVIDIA's module.",
        weight="reboot",
    ),
    "sleep-refused": Entry(
        "attempted without driver procfs suspend interface",
        fault="sleep-unsafe",
        unless=("resume-refused",),
        meaning="The driver is set to preserve memory, but nothing tells it of a sleep.",
        weight="routine",
    ),
    "resume-refused": Entry(
        Phrase(
            "nv_pmops_freeze",
            r".{0,600}?(?:failedtoloadimage|resumefailed)",
            example="nvidia 0000:1a:00.0: PM: pci_pm_freeze(): nv_pmops_freeze returns "
            "-5\nPM: hibernation: Failed to load image",
        ),
        fault="sleep-unsafe",
        meaning="The driver, loaded from the initramfs, refused to resume from hibernation.",
        weight="routine",
    ),
    "sleep-failed": Entry(
        Phrase(
            "nv_pmops_suspend",
            r".{0,24}returns[1-9]",
            example="nvidia 0000:1a:00.0: PM: pci_pm_suspend(): nv_pmops_suspend returns -5",
        ),
        suspects=("sleep-unsafe",),
        weight="routine",
    ),
    "uvm-missing": Entry(
        Phrase(
            "/dev/nvidia-uvm",
            r"(?:tools)?[:(,]{0,2}(?:[a-z]{0,18}\)=1enoent\()?nosuch",
            example="cannot access '/dev/nvidia-uvm': No such file or directory",
        ),
        "Module nvidia-uvm not found",
        "Could not load UVM kernel module",
        Phrase(
            "could not insert 'nvidia",
            r"[a-z0-9]{0,10}uvm",
            example="could not insert 'nvidia_uvm': Unknown symbol in module",
        ),
        fault="uvm-node-broken",
    ),
    "uvm-refuses": Entry(
        Phrase(
            "/dev/nvidia-uvm",
            r".{0,24}?input/outputerror",
            example="cat: /dev/nvidia-uvm: Input/output error",
        ),
        fault="uvm-bad-state",
    ),
    "uvm-in-use": Entry(
        "Module nvidia_uvm is in use",
        suspects=("uvm-bad-state",),
        decided_by=Decider("gpudoctor fix --reset-uvm --dry-run"),
    ),
    "iommu-fault": Entry(
        Phrase(
            "AMD-Vi: Event logged [IO_PAGE_FAULT",
            after=rf"nvidia{PCI}:",
            example="nvidia 0000:1a:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f "
            "address=0xb0139068]",
        ),
        fault="nccl-p2p-broken",
        meaning="The IOMMU is blocking a GPU's transfers.",
        weight="job",
    ),
    "iommu-fault-of-some-device": Entry(
        *(
            Phrase(
                f"DMAR: [DMA {way}",
                r"[a-z]{0,7}requestdevice(?!(?:0x)?00:)",
                example=f"DMAR: [DMA {way} NO_PASID] Request device [1a:00.0] fault addr 0",
            )
            for way in ("Write", "Read")
        ),
        Phrase(
            "Event logged [IO_PAGE_FAULT device=",
            r"(?!(?:0000:)?00:)",
            example="AMD-Vi: Event logged [IO_PAGE_FAULT device=1a:00.0 domain=0x000f]",
        ),
        suspects=("nccl-p2p-broken",),
        decided_by=FULL_CHECK,
        weight="note",
    ),
}
