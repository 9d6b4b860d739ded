"""The prolog and the epilog. They call no Slurm command, and drain by failing."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from gpudoctor.criteria.occupancy import usage_of
from gpudoctor.diagnosis.context import ref
from gpudoctor.hooks.slurm.drain import BY_HAND, MARK, Memory, Settings, drains, reason, say
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.model.request import Request
from gpudoctor.pipeline import run_check
from gpudoctor.system.procfs import read_guarded, read_text

_SECONDS = 8.0  # with a second's grace, inside MessageTimeout's 10
_TO_CONFIRM = 30.0  # for an epilog after a hang. No job waits to start behind it.
_LONG_CALL = 4.0


def job_hook(
    settings: Settings, request: Request, memory: Memory, visible: str, is_epilog: bool
) -> int:
    if not (given := os.environ.get("SLURM_JOB_GPUS")):
        return 0
    job = f"job {os.environ.get('SLURM_JOB_ID', '?')}"
    with memory.edit() as notes:
        seconds = _TO_CONFIRM if is_epilog and given in notes.get("hangs", {}) else _SECONDS
    until = time.monotonic() + seconds
    look = report = memory.without_old_lines(run_check(replace(request, timeout=0.6 * seconds)))
    uuids, certain = _job_devices(given, visible, look, settings.gres_order)
    if certain:
        test = replace(request, gpus=uuids, timeout=max(1.0, until - time.monotonic()))
        test.level = "passive" if settings.shared_gpus else "quick"
        report = memory.without_old_lines(run_check(test))
    for line in _leftovers(report, certain and not settings.shared_gpus) if is_epilog else []:
        say(f"after {job}: {line}")
    hang = _repeated_hang(report, given, memory)
    if found := next(filter(drains, _findings(look, report)), hang):
        why = reason(found, look)
        say(f"{job}: {why}. {' '.join([found.summary, *found.seen])}")
    elif absent := _absent(given, visible, look):
        why = f"gpu-missing {MARK}{BY_HAND}"
        say(f"{job}: {why}. It was given GPU {absent}, which is not there.")
    else:
        if doubt := _doubt(report):
            say(f"{job}: could not tell, so the node stays in service: {doubt}")
        return 0
    with memory.edit() as notes:
        notes["reason"] = why
    return 1


def _findings(look: Report, report: Report) -> list[Finding]:
    """A check of some GPUs leaves out what is the whole node's, such as a switch."""
    return [*report.findings, *(found for found in look.findings if not found.gpus)]


def _doubt(report: Report) -> str | None:
    gaps = (str(gap) for gap in report.not_checked if gap.essential)
    errors = (f"{found.id}: {found.summary}" for found in report.causes if found.is_error)
    return next(errors, None) or next(gaps, None)


def _repeated_hang(report: Report, given: str, memory: Memory) -> Finding | None:
    """A hook's time is too short to confirm one. A slow node runs out of it in a short call."""
    hangs = (found for found in report.findings if found.id == "driver-hung" and found.is_error)
    hang = next((one for one in hangs if float(one.facts.get("seconds", 0)) >= _LONG_CALL), None)
    with memory.edit() as notes:
        earlier = notes.setdefault("hangs", {}).pop(given, None)
        if hang and hang.facts["call"] != earlier:
            notes["hangs"][given], hang = hang.facts["call"], None
    return hang


def _named(given: str, visible: str) -> tuple[list[str], list[int]]:
    if visible.startswith(("GPU-", "MIG-")):
        return visible.split(","), []
    return [], list(map(int, given.split(",")))


def _absent(given: str, visible: str, look: Report) -> str | None:
    evidence, (uuids, numbers) = look.evidence, _named(given, visible)
    if not evidence.gpus or not all(got(gpu.answered) for gpu in evidence.gpus):
        return None
    if look.verdict == "unknown" or "gpu-missing" in evidence.request.ignore:
        return None
    here = [device.uuid for gpu in evidence.gpus for device in (gpu, *gpu.mig)]
    count = max(len(evidence.gpus), len(evidence.targets))
    absent = [*(one for one in uuids if one not in here), *(n for n in numbers if n >= count)]
    return str(absent[0]) if absent else None


def _job_devices(
    given: str, visible: str, look: Report, gres_order: str | None
) -> tuple[list[str], bool]:
    """The UUIDs of the job's devices, and whether it is certain that they are the job's."""
    (uuids, numbers), gpus = _named(given, visible), look.evidence.gpus
    if uuids:
        return uuids, set(uuids) <= {one.uuid for gpu in gpus for one in (gpu, *gpu.mig)}
    if max(numbers) >= len(gpus) or any(gpu.partitioned or not gpu.uuid for gpu in gpus):
        return [], False
    orders = {"nvml": gpus}
    if all(gpu.minor is not None for gpu in gpus):
        orders["minor"] = sorted(gpus, key=lambda gpu: gpu.minor or 0)
    ours = {name: {str(order[n].uuid) for n in numbers} for name, order in orders.items()}
    chosen = ours.get(gres_order or "nvml", set())
    return sorted(chosen), bool(chosen) and (bool(gres_order) or chosen == ours.get("minor"))


def _leftovers(report: Report, were_its_own: bool) -> Iterator[str]:
    """Ghosts have a finding. On a GPU that others may use, a process must show whose it is."""
    for target in report.evidence.targets:
        for client in usage_of(report.evidence, target).jobs:
            if were_its_own or _is_the_jobs(client.pid):
                yield f"{client.label} is still on {target.label}"
        for found in report.findings:
            if found.id == "ghost-memory" and found.concerns(ref(target)) and not drains(found):
                yield " ".join([f"{target.label}: {found.summary}", *found.seen])


def _is_the_jobs(pid: int) -> bool:
    job = re.escape(os.environ.get("SLURM_JOB_ID", "none"))
    marks = f"{read_text(f'/proc/{pid}/cgroup')}\0{read_guarded(f'/proc/{pid}/environ')}"
    return bool(re.search(rf"(/job_|\0SLURM_JOB_ID=){job}\b", marks))
