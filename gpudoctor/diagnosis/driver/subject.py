"""The driver's rules, whether NVML answered, and what a driver that did not has left unread."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver import (
    building,
    cuda_failed,
    hangs,
    installation,
    libraries,
    missing_gpu,
    permissions,
    sleep,
    uvm,
)
from gpudoctor.diagnosis.subject import CheckResult, Gap, Gaps, Subject
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import Unavailable

# nvml.h: no power, an interrupt problem, a corrupt InfoROM, lost, needs a reset, and unknown.
_OF_A_FAULTY_GPU = (8, 11, 14, 15, 16, 999)


def _nvml_result(context: Context, gpu: Gpu) -> CheckResult:
    answer = gpu.answered
    if context.evidence.only_text:
        return CheckResult("skipped")
    if not isinstance(answer, Unavailable):
        return CheckResult("passed")
    if answer.unavailable == "unsupported" and answer.code is None:
        return CheckResult("skipped", answer.why)
    failed = answer.unavailable != "denied" and answer.code in _OF_A_FAULTY_GPU
    if failed or any(map(context.is_driver_stall, context.stalls(gpu))):
        return CheckResult("failed")
    return CheckResult("unknown", answer.why)


def _gaps(context: Context) -> Gaps:
    count, stalls = context.driver.gpu_count, context.evidence.stalls
    if not isinstance(count, Unavailable) or context.gpus:
        yield from _unanswered(context)
    elif not any(finding.id == "no-gpu" for finding in context.findings):
        why = "an earlier worker is stuck" if context.evidence.abandoned else count.why
        yield Gap("GPU inventory", str(stalls[0]) if stalls else why, True)
    yield from hangs.waking_gaps(context)
    if context.request.local_rank is not None and len(context.driver.uuids) > 1:
        yield Gap("other GPUs", "a rank checks only its own")


def _unanswered(context: Context) -> Gaps:
    targets = {gpu.index: Target(gpu, gpu) for gpu in context.gpus}
    for stall in context.evidence.stalls:
        stalled = None if stall.gpu is None else targets.get(stall.gpu)
        yield Gap("the rest of the check", str(stall), True, stalled)
    for gpu in context.gpus:
        if isinstance(gpu.answered, Unavailable) and not context.stalls(gpu):
            was_due = _nvml_result(context, gpu).outcome != "skipped"
            yield Gap("NVML readings", gpu.answered.why, was_due, Target(gpu, gpu))


DRIVER = Subject(
    "The driver",
    [installation, libraries, permissions, missing_gpu, uvm, sleep, cuda_failed, hangs, building],
    gaps=_gaps,
    describe=building.warn_of_the_next_boot,
    gpu_checks=lambda context, gpu: {"nvml": _nvml_result(context, gpu)},
)
