"""The GPU's rules and checks, and what its tests or a text have left unproved."""

from gpudoctor.catalog.units import unit_text
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework
from gpudoctor.diagnosis.gpu import (
    arithmetic,
    memory_errors,
    nvlink,
    pcie,
    performance,
    thermal,
    wear,
    xids,
)
from gpudoctor.diagnosis.gpu.checks import test_results
from gpudoctor.diagnosis.gpu.figures import describe
from gpudoctor.diagnosis.subject import CheckResult, Checks, Gap, Gaps, Subject
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import got


def _gaps(context: Context) -> Gaps:
    if context.evidence.interrupted and not context.targets:
        yield Gap("active tests", "interrupted", True)
    for target in context.targets:
        test = target.device.test
        if test.plan in ("bounded", "tiny") and got(test.memory) is not None:
            yield Gap("most of the memory", test.why, target=target)
        if unseen := target.unseen_multiprocessors:
            what = f"{unseen} of the {target.gpu.multiprocessors} SMs"
            yield Gap(what, "CUDA gives this process only a share, as MPS can", target=target)
        for unit in test.units:
            if unit.not_run:
                yield Gap(unit_text(unit.name), unit.not_run, target=target)
    for gpu in context.answering:
        links = got(gpu.nvlinks)
        if links and links.up and links.crc_errors_per_second is None:
            yield Gap("NVLink errors", "not supported", target=Target(gpu, gpu))


def _log_gaps(context: Context) -> Gaps:
    text = context.evidence.text
    if not (text and text.alone):
        return
    if text.recognised or text.endings or context.shows("at-work") or framework(context):
        yield Gap("the GPUs themselves", "only text was read")
    else:
        why = "nothing in the text is about them"
        if context.shows("names-cuda"):
            why = "the text names them, but has no reading and no error that is known"
        yield Gap("the GPUs", f"{why}; give more of the log, or run `gpudoctor check` there", True)
    are_cards = bool(context.gpus) and not any(gpu.is_on_a_board for gpu in context.gpus)
    if context.shows("no-nvswitch") and not are_cards:
        why = "Fabric Manager found none, and an HGX or DGX board needs them; run `gpudoctor check`"
        yield Gap("whether it should have NVSwitches", why, True)


def _quick_tests(context: Context, _: Gpu) -> Checks:
    """They are listed even for a GPU that has no device to run them on, as MIG can leave it."""
    return {test.name: CheckResult("skipped") for test in context.tests_at("quick")}


GPU = Subject(
    "The GPU",
    [memory_errors, wear, arithmetic, nvlink, pcie, thermal, performance, xids],
    gaps=_gaps,
    log_gaps=_log_gaps,
    gpu_checks=_quick_tests,
    device_checks=test_results,
    describe=describe,
)
