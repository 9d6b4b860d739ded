"""Which of the node's devices a job was given. A wrong guess would load another job's GPU."""

import subprocess
from contextlib import suppress
from typing import NamedTuple

from gpudoctor.hooks.service.notebook import Notebook
from gpudoctor.hooks.slurm.gres import devices
from gpudoctor.hooks.slurm.scontrol import Settings, read_node
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report

_TO_ASK_SLURM = 1.0  # seconds
_UNMATCHED = "its numbers cannot be matched to the GPUs here"


class Allocation(NamedTuple):
    """As Slurm names it. The numbers count the entries of gres.conf."""

    uuids: list[str]
    numbers: list[int]


class JobDevices(NamedTuple):
    uuids: list[str]  # those that are certainly the job's
    doubt: str = ""  # why it may have others


def allocation_of(given: str, visible: str) -> Allocation:
    """CUDA_VISIBLE_DEVICES has a UUID where Slurm knows one, and a number for the rest."""
    numbers, names = list(map(int, given.split(","))), visible.split(",")
    uuids = [name for name in names if name.startswith(("GPU-", "MIG-"))]
    if len(names) != len(numbers):
        return Allocation(uuids, [] if uuids else numbers)
    return Allocation(
        uuids, [n for n, name in zip(numbers, names, strict=True) if name not in uuids]
    )


def absent_device(allocation: Allocation, look: Report) -> str | None:
    evidence = look.evidence
    if not evidence.gpus or not all(got(gpu.answered) for gpu in evidence.gpus):
        return None
    is_in_doubt = look.verdict == "unknown" or evidence.host.slurm_job
    if is_in_doubt or "gpu-missing" in evidence.request.ignore:
        return None
    count = devices(evidence)
    absent = [uuid for uuid in allocation.uuids if uuid not in _uuids_here(evidence)]
    absent += [str(number) for number in allocation.numbers if number >= count]
    return next(iter(absent), None)


def job_devices(
    allocation: Allocation, evidence: Evidence, settings: Settings, notebook: Notebook
) -> JobDevices:
    named = [uuid for uuid in allocation.uuids if uuid in _uuids_here(evidence)]
    gpus, numbers = evidence.gpus, allocation.numbers
    if not numbers:
        return JobDevices(named)
    if any(gpu.partitioned or not gpu.uuid for gpu in gpus):
        return JobDevices(named, _UNMATCHED)
    if len(numbers) + len(named) == len(gpus):  # all that are here, or all that its cgroup shows
        return JobDevices([str(gpu.uuid) for gpu in gpus])
    if evidence.host.slurm_job or max(numbers) >= len(gpus):
        return JobDevices(named, _UNMATCHED)
    if _configured_gpus(settings, notebook) != len(gpus):
        return JobDevices(named, "the node's Gres is not known to count every GPU here")
    if chosen := _numbered(numbers, gpus, settings.gres_order):
        return JobDevices([*named, *sorted(chosen)])
    return JobDevices(named, "the device minors are not in PCI order; see --gres-order")


def _numbered(numbers: list[int], gpus: list[Gpu], order: str | None) -> set[str] | None:
    """The GPUs that the numbers mean. Unless the order is given, both orders must agree."""
    by_nvml, by_minor = {str(gpus[n].uuid) for n in numbers}, None
    if all(gpu.minor is not None for gpu in gpus):
        in_order = sorted(gpus, key=lambda gpu: gpu.minor or 0)
        by_minor = {str(in_order[n].uuid) for n in numbers}
    if order is None:
        return by_nvml if by_nvml == by_minor else None
    return by_minor if order == "minor" else by_nvml


def _uuids_here(evidence: Evidence) -> set[str | None]:
    return {device.uuid for gpu in evidence.gpus for device in (gpu, *gpu.mig)}


def _configured_gpus(settings: Settings, notebook: Notebook) -> int | None:
    """Slurm's count of the node's GPUs, as the health check noted it or as Slurm says now."""
    with notebook.edit() as notes:
        if "configured_gpus" not in notes:
            with suppress(OSError, RuntimeError, subprocess.TimeoutExpired):
                notes["configured_gpus"] = read_node(settings, _TO_ASK_SLURM).gpus
        return notes.get("configured_gpus")
