"""Whether a fault has gone or is only out of sight, and which test would prove it."""

import re
from collections.abc import Iterable
from typing import NamedTuple, get_args

from gpudoctor.diagnosis.history.standing import WRONG_DATA
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.hooks.service.reasons import Reason
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.node import Rdma
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import Finding, Report
from gpudoctor.model.request import Level

_OF_THE_LINKS = ("nvlink-error", "fabric-manager-down", "nccl-p2p-broken")
_CAN_BE_TURNED_OFF = ("ecc", "nvlinks")  # which hides their faults, and cures none


class Test(NamedTuple):
    level: Level
    duration: float = 0.0
    nccl: bool = False
    passes: int = 1  # in a row, as far as there is time


def test_after(reason: Reason, look: Report) -> Test:
    """The least that also repeats every failed test that stands."""
    earlier, ignored = look.evidence.earlier_tests, look.evidence.request.ignore
    records = earlier.gpus if earlier else []
    failed = [one for gpu in records for one in gpu.failed if one.fault not in ignored]
    least: Level = "full" if reason.fault in _OF_THE_LINKS else "quick"
    level = max([least, *(one.level for one in failed)], key=get_args(Level).index)
    is_fickle = reason.fault in WRONG_DATA or any(one.fault in WRONG_DATA for one in failed)
    return Test(
        level,
        duration=max((one.duration for one in failed), default=0),
        nccl=any("nccl" in one.checks for one in failed),
        passes=3 if is_fickle and level != "stress" else 1,
    )


def first_error(findings: Iterable[Finding]) -> str:
    """In words, or empty."""
    return next((f"{one.id}: {one.summary}" for one in findings if one.is_error), "")


def why_not_passed(test: Report) -> str:
    """Empty if every device of the node has passed."""
    if error := first_error(one for one in test.causes if not one.of_the_job):
        return error
    targets = test.evidence.targets
    if unfit := next((one for one in targets if not one.device.test.is_fit), None):
        return f"{unfit.label} was not tested in full ({unfit.device.test.why or 'no result'})."
    if not targets or any(gpu.untested for gpu in test.gpus):
        return "Not every GPU was tested."
    return doubt_in(test)


def doubt_in(report: Report) -> str:
    """What keeps it from having a verdict, even where a fault that stands has given it one."""
    if gap := next((gap for gap in report.not_checked if gap.essential), None):
        return f"Not checked: {gap}."
    is_unknown = "unknown" in (report.verdict, *(gpu.verdict for gpu in report.gpus))
    return "The check could not tell." if is_unknown else ""


def user_of_a_gpu(look: Report) -> str:
    """A process that the scheduler knows nothing of may have one."""
    for target in look.evidence.targets:
        usage = usage_of(look.evidence, target)
        if usage.jobs or usage.leased:
            return f"{usage.jobs[0].label if usage.jobs else 'a lease'} has {target.label}"
    return ""


def out_of_sight(reason: Reason, look: Report) -> str:
    """Empty if the reading that showed the fault is there again, from the parts that had it."""
    rule, evidence = RULES.get(reason.fault), look.evidence
    if rule is None:  # it is another release's, so the test must decide
        return ""
    if rule.id == "repeat-offender" and got(evidence.history) is None:
        return "The history cannot be read."
    if rule.check and not reason.gpus and not _part_is_back(reason.part, rule.check, look):
        return f"{reason.part or 'The part'} is not seen to work."
    by_index = {gpu.index: gpu for gpu in evidence.gpus}
    for index in reason.gpus:
        if index not in by_index or not _has_a_reading(by_index[index], rule.cleared_by):
            return f"GPU {index} does not give the reading that showed the fault."
    return ""


def _has_a_reading(gpu: Gpu, names: tuple[str, ...]) -> bool:
    """On a GPU that never has it, something else showed the fault, and the test decides."""
    readings = [getattr(gpu, name) for name in names]
    absent = [one.unavailable for one in readings if isinstance(one, Unavailable)]
    never_has = {*absent} <= {"unsupported", "not-collected"}
    return len(absent) < len(readings) or (never_has and not {*names} & {*_CAN_BE_TURNED_OFF})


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
