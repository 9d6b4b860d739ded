"""The prolog and the epilog. They drain by failing."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.context import ref
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.hooks.service.cures import first_error
from gpudoctor.hooks.service.decision import Decision, without_lines_before
from gpudoctor.hooks.service.keeper import Keeper
from gpudoctor.hooks.service.notebook import Notebook, say
from gpudoctor.hooks.service.reasons import Reason, drains, is_another_vendors, plain, reason_for
from gpudoctor.hooks.slurm.allocation import absent_device, allocation_of, job_devices
from gpudoctor.hooks.slurm.scheduler import Slurm
from gpudoctor.hooks.slurm.scontrol import Settings, read_node
from gpudoctor.model.report import Finding, Report
from gpudoctor.model.request import Request
from gpudoctor.report.untested import notice
from gpudoctor.system.procfs import read_guarded, read_text

_SECONDS = 8.0  # with a second's grace, inside MessageTimeout's 10
_TO_CONFIRM = 30.0  # for an epilog after a hang or a ghost. No job waits to start behind it.
_LONG_CALL = 4.0


def job_hook(
    settings: Settings, request: Request, notebook: Notebook, visible: str, is_epilog: bool
) -> int:
    if not (given := os.environ.get("SLURM_JOB_GPUS")):
        return 0
    job = f"job {os.environ.get('SLURM_JOB_ID', '?')}"
    with notebook.edit() as notes:
        seconds = _TO_CONFIRM if is_epilog and given in notes.get("hangs", {}) else _SECONDS
    began = time.monotonic()
    until, glance = began + seconds, replace(request, timeout=0.6 * seconds, outwaits_keepers=False)
    look = report = _check(glance, notebook)
    if is_another_vendors(look):
        return 0
    if is_epilog and any(found.id == "ghost-memory" for found in look.findings):
        until = began + _TO_CONFIRM  # the job's workers may still leave by themselves
    allocation = allocation_of(given, visible)
    uuids, doubt_whose = job_devices(allocation, look.evidence, settings, notebook)
    if uuids:
        test = replace(request, gpus=uuids, timeout=max(1.0, until - time.monotonic()))
        test.level = "passive" if settings.shared_gpus else "quick"
        report = _check(test, notebook)
    if is_epilog:
        for line in _leftovers(report, bool(uuids) and not settings.shared_gpus):
            say(f"after {job}: {line}")
    hang = _repeated_hang(report, given, notebook)
    if found := next(filter(drains, _findings(look, report)), hang):
        fault = Decision("take-out", reason_for(found), " ".join([found.summary, *found.seen]))
    elif absent := absent_device(allocation, look):
        with notebook.edit() as notes:
            name = "scheduler-misconfigured" if notes.get("gres_is_wrong") else "gpu-missing"
        detail = plain(f"A job was given GPU {absent}, which is not there")
        fault = Decision("take-out", Reason(name, detail=detail))
    else:
        if doubt := _doubt(report):
            say(f"{job}: could not tell, so the node stays in service: {doubt}")
        elif doubt_whose:
            say(f"{job}: not all its GPUs were tested: {doubt_whose}.")
        elif left_out := notice(report):
            say(f"{job}: {left_out}")
        return 0
    return _fail(job, fault, settings, notebook)


def _check(request: Request, notebook: Notebook) -> Report:
    """Whoever put the node back has seen the kernel's lines from before that."""
    report = run_check(request)
    with notebook.notes() as notes:
        moment = notes.seen_until if notes.held_at is None else notes.held_at
    return without_lines_before(report, moment if notes.boot == report.evidence.host.boot else None)


def _fail(job: str, fault: Decision, settings: Settings, notebook: Notebook) -> int:
    """Slurm drains a node whose prolog fails, so past the cap it must not fail."""
    keeper = Keeper(Slurm(settings, notebook), notebook, settings.dry_run)
    try:
        if not read_node(settings).reason:
            fault = keeper.take_out(fault)
    except subprocess.TimeoutExpired:  # as when every node asks at once
        why = f"Slurm was too slow to check the cap, so the health check will. {fault.why}"
        fault = Decision("over-cap", fault.reason, why)
    except (OSError, RuntimeError) as error:
        say(f"{job}: the cap could not be checked: {error}")
    if settings.dry_run or fault.step == "over-cap":
        say(f"{job}: {keeper.line(fault)}")
        return 0
    say(f"{job}: {fault.reason}. {fault.why}".strip())
    with notebook.edit() as notes:
        notes["reason"] = str(fault.reason)
    return 1


def _findings(look: Report, report: Report) -> list[Finding]:
    """A check of some GPUs leaves out what is the whole node's, such as a switch."""
    if report is look:  # which gave no ghost the time to leave
        return [found for found in look.findings if found.id != "ghost-memory"]
    return [*report.findings, *(found for found in look.findings if not found.gpus)]


def _doubt(report: Report) -> str | None:
    gaps = (str(gap) for gap in report.not_checked if gap.essential)
    return first_error(report.causes) or next(gaps, None)


def _repeated_hang(report: Report, given: str, notebook: Notebook) -> Finding | None:
    """A hang in the same call as last time. One hook has too little time to confirm a hang."""
    hangs = (found for found in report.findings if found.id == "driver-hung" and found.is_error)
    hang = next((one for one in hangs if float(one.facts.get("seconds", 0)) >= _LONG_CALL), None)
    with notebook.edit() as notes:
        earlier = notes.setdefault("hangs", {}).pop(given, None)
        if hang and hang.facts["call"] != earlier:
            notes["hangs"][given], hang = hang.facts["call"], None
    return hang


def _leftovers(report: Report, were_its_own: bool) -> Iterator[str]:
    """The processes and ghosts that the job left. On a shared GPU, only its own are named."""
    for target in report.evidence.targets:
        for client in usage_of(report.evidence, target).jobs:
            if were_its_own or _is_the_jobs(client.pid):
                yield f"{client.label} is still on {target.label}"
        for found in report.findings:
            if found.id == "ghost-memory" and found.concerns(ref(target)):
                yield " ".join([f"{target.label}: {found.summary}", *found.seen])


def _is_the_jobs(pid: int) -> bool:
    job = re.escape(os.environ.get("SLURM_JOB_ID", "none"))
    marks = f"{read_text(f'/proc/{pid}/cgroup')}\0{read_guarded(f'/proc/{pid}/environ')}"
    return bool(re.search(rf"(/job_|\0SLURM_JOB_ID=){job}\b", marks))
