"""Naming a probe without importing it, which would load the driver's bindings into the parent.

A caller imports a name such as `cuda_device` from here. To mypy that is the real module, so it
checks each call's arguments. When the code runs, it is a `RemoteModule`.
"""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any


class RemoteModule:
    def __init__(self, name: str) -> None:
        """`name` is within the probes package, as in "cuda.device"."""
        self._module = f"gpudoctor.probes.{name}"

    def __getattr__(self, function: str) -> Any:
        return SimpleNamespace(__module__=self._module, __name__=function)


if TYPE_CHECKING:
    from gpudoctor.probes.cuda import compute as cuda_compute
    from gpudoctor.probes.cuda import copies as cuda_copies
    from gpudoctor.probes.cuda import device as cuda_device
    from gpudoctor.probes.cuda import load as cuda_load
    from gpudoctor.probes.cuda import memory as cuda_memory
    from gpudoctor.probes.cuda import peers as cuda_peers
    from gpudoctor.probes.cuda import stress as cuda_stress
    from gpudoctor.probes.jobs import flight_recorder as jobs_flight_recorder
    from gpudoctor.probes.jobs import processes as jobs_processes
    from gpudoctor.probes.jobs import ras as jobs_ras
    from gpudoctor.probes.jobs import stack as jobs_stack
    from gpudoctor.probes.kernel import devices as kernel_devices
    from gpudoctor.probes.kernel import holders as kernel_holders
    from gpudoctor.probes.kernel import log as kernel_log
    from gpudoctor.probes.kernel import sleep as kernel_sleep
    from gpudoctor.probes.nccl import host as nccl_host
    from gpudoctor.probes.nccl import rank as nccl_rank
    from gpudoctor.probes.node import counters as node_counters
    from gpudoctor.probes.node import survey as node_survey
    from gpudoctor.probes.nvml import health as nvml_health
    from gpudoctor.probes.nvml import inventory as nvml_inventory
    from gpudoctor.probes.nvml import library as nvml_library
    from gpudoctor.probes.nvml import links as nvml_links
    from gpudoctor.probes.nvml import sampling as nvml_sampling
    from gpudoctor.probes.software import media as software_media
    from gpudoctor.probes.software import trial as software_trial
    from gpudoctor.probes.software import wheels as software_wheels
    from gpudoctor.probes.torch import collective as torch_collective
    from gpudoctor.probes.torch import job as torch_job
    from gpudoctor.probes.torch import layers as torch_layers
    from gpudoctor.probes.torch import tensor_cores as torch_tensor_cores
    from gpudoctor.probes.torch import toolkit as torch_toolkit
else:

    def __getattr__(name):
        if name.startswith("_"):  # the import system asks for `__path__`
            raise AttributeError(name)
        return RemoteModule(name.replace("_", ".", 1))
