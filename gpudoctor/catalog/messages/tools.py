"""What the tools that inspect a GPU say: nvidia-smi, lspci, DCGM, gpu-burn and those for MIG."""

from gpudoctor.catalog.messages.entry import FULL_CHECK, PCI, Decider, Entry, Phrase

MESSAGES = {
    "overheated": Entry(
        "due to thermal violation",
        "thermal violations totaling",
        "exceeded user-specified maximum allowed temperature",
        fault="thermal-throttle",
        weight="routine",
    ),
    "wrong-results": Entry(
        Phrase(
            "GPUs: GPU 0:", r".{0,160}?faulty", example="Tested 2 GPUs: GPU 0: OK GPU 1: FAULTY"
        ),
        suspects=("compute-mismatch", "memory-corruption"),
        decided_by=FULL_CHECK,
    ),
    "narrow-link": Entry(
        # from the lspci reader
        suspects=("pcie-degraded",),
        decided_by=FULL_CHECK,
        weight="routine",
    ),
    "links-uneven": Entry(
        # from the topology reader
        suspects=("nvlink-error",),
        decided_by=Decider("nvidia-smi nvlink --status | gpudoctor explain"),
        weight="routine",
    ),
    "remap-failed": Entry(
        "had uncorrectable memory errors and row remapping failed",
        fault="row-remap-failed",
        weight="inspect",
    ),
    "mig-pending": Entry(
        Phrase(
            "MIG mode is in pending",
            rf"(?:en|dis)ablestate(?:forgpu{PCI})?",
            example="MIG mode is in pending enable state for GPU 00000000:1A:00.0",
        ),
        fault="mig-mode-pending",
        weight="routine",
    ),
    "mig-starred": Entry(
        # from the table reader
        suspects=("mig-mode-pending",),
        decided_by=Decider(
            "nvidia-smi --query-gpu=index,mig.mode.current,mig.mode.pending --format=csv"
        ),
        weight="routine",
    ),
    "mig-empty": Entry(
        "has no MIG devices configured",
        "No MIG devices associated with",
        "migEnabled=true was not configured correctly",
        "MIG mode is enabled, but no MIG devices were found",
        fault="mig-no-instances",
    ),
    # nvidia-smi says this with MIG off too.
    "mig-lists-none": Entry(
        "No GPU instances found: Not Found",
        "No compute instances found: Not Found",
        suspects=("mig-no-instances",),
        weight="routine",
    ),
    "acs-on": Entry(
        # from the lspci reader
        suspects=("nccl-p2p-broken",),
        decided_by=FULL_CHECK,
        weight="note",
    ),
}
