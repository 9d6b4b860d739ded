"""Next steps that several rules share. A command names a GPU by whatever is known of it."""

from gpudoctor.model.gpu import Gpu

READ_THE_LOG = "sudo dmesg | grep NVRM"
RETURN_IT = "Take it out of service, undo any overclock, and send this report to the vendor."


def reset_command(gpu: Gpu) -> str:
    if gpu.numbered or gpu.uuid:
        return f"gpudoctor fix --reset-gpu {gpu.index if gpu.numbered else gpu.uuid}"
    return reset_by_address(gpu.pci)


def reset_by_address(address: str | None) -> str:
    """Without an address, the next step is a check on that machine, which names the GPU."""
    return f"sudo nvidia-smi --gpu-reset -i {address}" if address else "gpudoctor check"


def smi_selector(gpu: Gpu) -> str:
    return f"-i {gpu.index} " if gpu.numbered else ""
