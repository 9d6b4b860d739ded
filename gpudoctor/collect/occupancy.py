"""Looking at who uses a device, patiently enough not to blame a job that is on its way out."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Literal

from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.diagnosis.occupancy.usage import Usage, ghost_patience, usage_of
from gpudoctor.model.gpu import NVML_GPU_IS_LOST, LeaseHolder, Target
from gpudoctor.model.readings import error_code, got
from gpudoctor.system import leases
from gpudoctor.system.procfs import process
from gpudoctor.workers.remote import nvml_inventory

_EXIT_PATIENCE = 4.0  # more, for memory that is still draining, or a process that is still exiting
_LOCK_PATIENCE = 10.0
_INTERVAL = 0.1
_MOST_LEASES = 128  # on one device; anyone can bind any number of names


def look(session: Session, target: Target) -> Usage:
    gpu, evidence = target.gpu, session.evidence
    if got(gpu.answered):
        slot = target.instance.slot if target.instance else None
        named, shared = evidence.pids_are_ours, gpu.shares_system_memory or evidence.host.tegra
        session.call_nvml(
            lambda nvml: nvml.start(nvml_inventory.read_usage, gpu.index, slot, named, shared),
            target.device,
            gpu,
        )
        if error_code(target.device.memory) == NVML_GPU_IS_LOST:
            gpu.answered = target.device.memory  # type: ignore[assignment]
    others = (one for one in leases.listed() if one.uuid == target.device.uuid and not one.ours)
    target.device.leases = list(map(lease_holder, islice(others, _MOST_LEASES)))
    usage = usage_of(evidence, target)
    if not usage.idle:
        # Where NVML's PIDs are not ours, only a fresh scan shows that the caller has a context.
        session.read_holders(thorough=bool(evidence.request.caller) and not evidence.pids_are_ours)
        usage = usage_of(evidence, target)
    ours = session.pool.pids
    usage.testers = [tester for tester in usage.testers if tester.pid not in ours]
    return usage


def lease_holder(lease: leases.Listed) -> LeaseHolder:
    return named_holder(lease.pid, lease.size)


def named_holder(pid: int | None, size: int = 0) -> LeaseHolder:
    task = process(pid) if pid else None
    name, user = (task.name, task.user()) if task else (None, None)
    return LeaseHolder(pid, name, user, size)


def look_until_settled(session: Session, target: Target) -> Usage:
    began, latest = session.pool.now(), session.pool.within(share=0.6)
    since, previous = session.pool.now(), None
    while True:
        usage = look(session, target)
        if not (usage.ghostly or (usage.testers and session.evidence.request.active)):
            return usage
        memory, now = got(target.device.memory), session.pool.now()
        suspects = ([client.pid for client in usage.dead], usage.unowned)
        used = memory.used if memory else 0
        if previous is None or suspects != previous[0] or (used < previous[1] and not usage.jobs):
            since = now
        previous = (suspects, used)
        leaving = any(client.state == "exiting" for client in usage.dead) or usage.testers
        patience = ghost_patience(session.evidence, target, usage)
        limit = min(latest, began + patience + _EXIT_PATIENCE)
        has_stayed = now - since >= patience and not leaving
        if has_stayed or now >= limit or session.evidence.request.second_look:
            break
        time.sleep(_INTERVAL)
    target.device.watched = round(now - since, 2)
    session.read_holders(thorough=True)
    return usage


def newcomer(
    session: Session, target: Target, contexts: int = 1
) -> Literal["job", "caller", "mps"] | None:
    """Who has come to an idle device on which we now have that many contexts."""
    now = Target(target.gpu, replace(target.device))
    usage = look(session, now)
    ours = [c for c in got(now.device.clients) or [] if c.pid in session.pool.pids]
    others = usage.jobs + usage.testers
    if ours and session.evidence.pids_are_ours:
        alone = not (target.instance and target.instance.shares_memory)
        hidden = alone and usage.unexplained > 0 and all(one.memory is not None for one in ours)
        is_taken = bool(others) or hidden
    else:  # we cannot find ourselves in the list, so that many unnamed entries are taken to be us
        is_taken = len(others) > contexts or any(client.name for client in others)
    if is_taken:
        return "job"
    if usage.caller:
        return "caller"
    return "mps" if usage.mps else None


def lock_name(target: Target) -> str:
    """Compute instances of one GPU instance share its memory, and so its lock."""
    part = f"/{target.instance.gpu_instance}" if target.instance else ""
    return f"{target.gpu.uuid}{part}"


def lock_patience(session: Session) -> Callable[[], bool]:
    pool = session.pool
    until = max(pool.within(_LOCK_PATIENCE, share=0.6), pool.within(share=1 / 3))
    return lambda: pool.now() < until and not pool.closed


def still_idle(session: Session, targets: list[Target]) -> list[Target]:
    """Look again between tests. A device that a job has taken gets no more of them."""
    targets = list(dict.fromkeys(targets))
    usages = in_parallel(lambda target: look_until_settled(session, target), targets)
    for target, usage in zip(targets, usages, strict=True):
        target.device.test.displaced |= usage is not None and not usage.idle
    return [target for target, usage in zip(targets, usages, strict=True) if usage and usage.idle]


def without_a_job(session: Session, targets: list[Target]) -> list[Target]:
    """As `still_idle`, while our own contexts come and go, so that used memory says nothing."""
    for target in targets:
        usage = look(session, Target(target.gpu, replace(target.device)))
        target.device.test.displaced |= any(client.name for client in usage.jobs)
    return [target for target in targets if not target.device.test.displaced]
