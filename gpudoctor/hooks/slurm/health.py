"""The health check. It runs on busy nodes too, so it only looks."""

import re
import time
from typing import Any

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.hooks.slurm.drain import (
    MARK,
    Memory,
    Reason,
    Settings,
    drains,
    is_another_vendors,
    reason,
    say,
)
from gpudoctor.hooks.slurm.gres import devices, difference, may_have_lost_a_card
from gpudoctor.hooks.slurm.scontrol import SlurmNode, read_node, scontrol
from gpudoctor.model.node import Rdma
from gpudoctor.model.readings import got
from gpudoctor.model.report import NO_ERROR, Report
from gpudoctor.model.request import Request

_OF_A_LOST_CARD = ("gpu-missing", "gpu-fell-off-bus", "gpu-init-failed", "gsp-timeout")


def health_check(settings: Settings, request: Request, memory: Memory) -> None:
    look = memory.without_old_lines(run_check(request))
    node = read_node(settings)  # last, so that a drain made during the check is seen
    cards = got(look.evidence.host.pci)
    if not (node.gpus or look.gpus or cards) or is_another_vendors(look):
        return  # one slurm.conf serves the nodes without NVIDIA's GPUs too
    with memory.edit() as notes:
        wanted = _wanted_reason(look, node, notes)
    if wanted and wanted != node.reason:
        scontrol(settings, "update", f"NodeName={settings.node}", "State=DRAIN", f"Reason={wanted}")
        say(f"drained: {wanted}")
    elif wanted != node.reason and node.drained:
        scontrol(settings, "update", f"NodeName={settings.node}", "State=UNDRAIN")
        say(f"resumed after {node.reason}")


def _wanted_reason(look: Report, node: SlurmNode, notes: dict[str, Any]) -> str:
    """The reason that the node should have now. It is empty if the node should be in service."""
    notes["configured_gpus"] = node.gpus
    notes["most_gpus"] = max(notes.get("most_gpus", 0), len(look.gpus))
    failed_hook, wanted = notes.pop("reason", None), node.reason
    if wanted in ("Prolog error", "Epilog error") and failed_hook:
        wanted = failed_hook
    elif failed_hook and not node.drained:
        notes["reason"] = failed_hook  # Slurm may not have heard of it yet
    if not wanted or wanted.endswith(MARK):
        cured = len(look.gpus) == notes["most_gpus"] and _is_cured(Reason.parse(wanted), look)
        wanted = _fault(look, node, notes) or ("" if cured else wanted)
    if MARK in wanted and not wanted.endswith(MARK):  # someone must resume it by hand
        notes["drained_at"] = time.monotonic()
    return wanted


def _fault(look: Report, node: SlurmNode, notes: dict[str, Any]) -> str | None:
    if found := next(filter(drains, look.findings), None):
        return reason(found, look)
    evidence = look.evidence
    if look.verdict == "unknown" or got(evidence.driver.gpu_count) is None:
        return None
    # Other differences drain nothing: a type is only a label, and a card may be kept for a display.
    short = devices(evidence) < node.gpus
    # The reason outlives a reboot, after which a lost card has left no other trace.
    was_lost = Reason.parse(node.reason).fault in _OF_A_LOST_CARD
    is_lost = short and (was_lost or may_have_lost_a_card(evidence, notes["most_gpus"]))
    notes["gres_is_wrong"] = short and not is_lost
    fault = "gpu-missing" if is_lost else "scheduler-misconfigured"
    if fault in evidence.request.ignore:
        return None
    differs = difference(node.gres, evidence)
    if differs and differs != notes.get("gres_said"):
        say(f"{fault}: {differs}. To compare them: nvidia-smi -L; sudo slurmd -G")
    notes["gres_said"] = differs
    return f"{fault} {MARK}" if short else None


def _is_cured(why: Reason, look: Report) -> bool:
    """The reading that showed the fault must be there again, from the GPUs that had it."""
    rule, evidence = RULES.get(why.fault), look.evidence
    if rule is None or look.verdict not in NO_ERROR:
        return False
    if rule.id == "repeat-offender" and got(evidence.history) is None:
        return False
    if rule.check and not why.gpus and not _part_is_back(why.part, rule.check, look):
        return False
    gpus = [gpu for gpu in evidence.gpus if gpu.index in why.gpus]
    was_read = (
        any(got(getattr(gpu, name)) is not None for name in rule.cleared_by) for gpu in gpus
    )
    return len(gpus) == len(set(why.gpus)) and (not rule.cleared_by or all(was_read))


def _part_is_back(part: str, check: str, look: Report) -> bool:
    """A port that has vanished, or is down after a reboot, has no finding either."""
    if look.checks.get(check) not in ("passed", "failed"):
        return False
    rdma, policy = got(look.evidence.host.rdma) or Rdma([]), look.evidence.request.policy
    if check != "rdma" or (policy and policy.rdma_ports):  # a policy has counted them
        return True
    active = {
        name
        for adapter in rdma.adapters
        for port in adapter.ports
        if port.state == "ACTIVE"
        for name in (adapter.name, f"{adapter.name}:{port.number}")
    }
    return active >= set(re.findall(r"\b[a-z]\w*\d(?::\d+)?", part))
