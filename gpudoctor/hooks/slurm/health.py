"""The health check. It runs on busy nodes too, so it only looks."""

import re
import time

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.hooks.slurm.drain import (
    MARK,
    Memory,
    Settings,
    drains,
    is_another_vendors,
    reason,
    say,
)
from gpudoctor.hooks.slurm.scontrol import SlurmNode, read_node, scontrol
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import NO_ERROR, Report
from gpudoctor.model.request import Request

_MECHANISMS = ("row_remaps", "retired_pages")


def health_check(settings: Settings, request: Request, memory: Memory) -> None:
    look = memory.without_old_lines(run_check(request))
    node = read_node(settings)  # last, so that a drain made during the check is seen
    cards = got(look.evidence.host.pci)
    if not (node.gpus or look.gpus or cards) or is_another_vendors(look):
        return  # one slurm.conf serves the nodes without NVIDIA's GPUs too
    with memory.edit() as notes:
        notes["configured_gpus"] = node.gpus
        notes["most_gpus"] = max(notes.get("most_gpus", 0), len(look.gpus))
        failed_hook, current = notes.pop("reason", None), node.reason
        if current in ("Prolog error", "Epilog error") and failed_hook:
            current = failed_hook
        elif failed_hook and not node.drained:
            notes["reason"] = failed_hook  # Slurm may not have heard of it yet
        if not current or current.endswith(MARK):
            cured = len(look.gpus) == notes["most_gpus"] and _is_cured(current, look)
            current = _fault(look, node) or ("" if cured else current)
        if MARK in current and not current.endswith(MARK):
            notes["drained_at"] = time.monotonic()
    if current != node.reason:
        change = ("State=DRAIN", f"Reason={current}") if current else ("State=UNDRAIN",)
        if current or node.drained:
            scontrol(settings, "update", f"NodeName={settings.node}", *change)
            say(f"drained: {current}" if current else f"resumed after {node.reason}")


def _fault(look: Report, node: SlurmNode) -> str | None:
    if found := next(filter(drains, look.findings), None):
        return reason(found, look)
    evidence = look.evidence
    counted = look.verdict != "unknown" and got(evidence.driver.gpu_count) is not None
    short = counted and max(len(evidence.gpus), len(evidence.targets)) < node.gpus
    return f"gpu-missing {MARK}" if short and "gpu-missing" not in evidence.request.ignore else None


def _is_cured(why: str, look: Report) -> bool:
    """It takes the reading that showed the fault, from the GPUs that had it."""
    rule, evidence = RULES.get(why.partition(" ")[0]), look.evidence
    if rule is None or look.verdict not in NO_ERROR:
        return False
    if rule.id == "repeat-offender" and got(evidence.history) is None:
        return False
    if rule.check and " GPU " not in why and not _part_is_back(why, rule.check, look):
        return False
    numbers = set(map(int, re.findall(r"\d+", why.partition(" GPU ")[2])))
    gpus = [gpu for gpu in evidence.gpus if gpu.index in numbers]
    if len(gpus) < len(numbers):
        return False
    paths = (path.split(".") for path in rule.reads)
    readings = [name for owner, name in paths if owner != "host"]
    # The first, or of two mechanisms the one that the GPU has.
    wanted = [name for name in readings if name in _MECHANISMS] or readings[:1]
    return not wanted or all(
        any(not isinstance(getattr(gpu, name), Unavailable) for name in wanted) for gpu in gpus
    )


def _part_is_back(why: str, check: str, look: Report) -> bool:
    """A port that has vanished, or is down after a reboot, has no finding either."""
    rdma = got(look.evidence.host.rdma)
    active = {
        name
        for adapter in (rdma.adapters if rdma else [])
        for port in adapter.ports
        if port.state == "ACTIVE"
        for name in (adapter.name, f"{adapter.name}:{port.number}")
    }
    policy = look.evidence.request.policy
    named = re.findall(r"\b[a-z]\w*\d(?::\d+)?", why) if check == "rdma" else []
    was_counted = bool(policy and policy.rdma_ports)
    was_read = look.checks.get(check) in ("passed", "failed")
    return was_read and (was_counted or active >= set(named))
