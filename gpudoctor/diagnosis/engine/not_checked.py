"""What was not checked, and whether the verdict can stand without it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from gpudoctor.catalog.units import unit_text
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.hangs import KEEP_AWAKE
from gpudoctor.diagnosis.driver.waking import SECONDS_TO_WAKE
from gpudoctor.diagnosis.engine.node_checks import node_gaps
from gpudoctor.diagnosis.engine.suite_checks import nccl_result, test_results
from gpudoctor.diagnosis.engine.text_gaps import text_gaps
from gpudoctor.diagnosis.gpu.checks import nvml_result
from gpudoctor.diagnosis.policy.expectations import policy_gaps
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.codec import fields_of
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.host import Host
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable, got
from gpudoctor.model.report import Finding, NotChecked
from gpudoctor.text.units import duration_text, list_text, plural

# what, why, whether it is essential, and the device that it is about
Gap = tuple[str, str, bool, Target | None]
# A GPU has one of these two mechanisms, and lacking the other is no gap.
_ALTERNATIVES = {"retired_pages": "row_remaps", "row_remaps": "retired_pages"}


def find_gaps(context: Context, findings: list[Finding]) -> list[NotChecked]:
    subjects: dict[tuple[str, str, bool], list[Target | None]] = defaultdict(list)
    live = (
        _inventory(context, findings),
        _waking(context),
        _tests(context),
        _nccl(context),
        _gates(context),
        ((what, why, False, target) for what, why, target in policy_gaps(context)),
        _readings(context),
        ((gap.what, gap.why, gap.essential, None) for gap in node_gaps(context)),
        _history(context),
    )
    for what, why, essential, target in chain(
        ((*gap, None) for gap in text_gaps(context, findings)),
        *(() if context.evidence.only_text else live),
    ):
        subjects[what, why, essential].append(target)
    everything = [set(context.targets), {Target(gpu, gpu) for gpu in context.gpus}]
    gaps = []
    for (what, why, essential), targets in subjects.items():
        if None not in targets and set(targets) not in everything:
            labels = dict.fromkeys(t.label.removeprefix("GPU ") for t in targets if t)
            what = f"{what} on GPU {list_text(labels)}"
        gaps.append(NotChecked(what, why, essential))
    return sorted(gaps, key=lambda gap: not gap.essential)


def _inventory(context: Context, findings: list[Finding]) -> Iterator[Gap]:
    count, stalls = context.driver.gpu_count, context.evidence.stalls
    if isinstance(count, Unavailable) and not context.gpus:
        if not any(finding.id == "no-gpu" for finding in findings):
            why = "an earlier worker is stuck" if context.evidence.abandoned else count.why
            yield "GPU inventory", str(stalls[0]) if stalls else why, True, None
        return
    for stall in stalls:
        stalled = next((Target(gpu, gpu) for gpu in context.gpus if gpu.index == stall.gpu), None)
        yield "the rest of the check", str(stall), True, stalled
    for gpu in context.gpus:
        result = nvml_result(context, gpu)
        if isinstance(gpu.answered, Unavailable) and not context.stalls(gpu):
            yield "NVML readings", gpu.answered.why, result.outcome != "skipped", Target(gpu, gpu)
        if gpu.partitioned and isinstance(gpu.mig_count, Unavailable):
            yield "MIG instances", gpu.mig_count.why, True, Target(gpu, gpu)


def _waking(context: Context) -> Iterator[Gap]:
    cure = f"`{KEEP_AWAKE}` keeps them awake"
    seconds, stalls = context.driver.wake_seconds or 0, context.evidence.stalls
    timed_out = [s for s in stalls if s.outcome == "timed-out" and s.in_driver]
    if context.asleep > 1 and (timed_out or context.evidence.abandoned):
        why = f"{context.asleep} GPUs may need a longer --timeout to wake; {cure}"
        yield "persistence mode", why, False, None
    elif seconds >= SECONDS_TO_WAKE and context.driver.persistent is False:
        why = f"persistence mode is off, and the GPUs took {duration_text(seconds)} to wake; {cure}"
        yield "ECC errors of earlier jobs", why, False, None


def _tests(context: Context) -> Iterator[Gap]:
    for target in context.targets:
        results = test_results(context, target)
        results.pop("nccl", None)  # it is the whole layout's, and is listed once
        for result in dict.fromkeys(results.values()):
            names = [name for name in results if results[name] == result]
            what = f"{list_text(names)} {plural('test', len(names))}"
            if all(one.name in names for one in context.tests_at("quick")):
                what = "active tests"
            if result.outcome == "skipped":
                yield what, result.why, False, target
            elif result.outcome == "unknown" and not context.stalls(target.gpu):
                yield what, result.why, True, target
        test = target.device.test
        if test.plan in ("bounded", "tiny") and got(test.memory) is not None:
            yield "most of the memory", test.why, False, target
        if unseen := target.unseen_multiprocessors:
            what = f"{unseen} of the {target.gpu.multiprocessors} SMs"
            yield what, "CUDA gives this process only a share, as MPS can", False, target
        for unit in test.units:
            if unit.not_run:
                yield unit_text(unit.name), unit.not_run, False, target


def _nccl(context: Context) -> Iterator[Gap]:
    nccl, request, result = context.evidence.nccl, context.request, nccl_result(context)
    if result.why:
        yield "NCCL", result.why, result.outcome == "unknown", None
    elif nccl and len(nccl.layout) == 1 and result.outcome == "passed":
        yield "NCCL links", "one rank: initialised, no link exercised", False, None
    elif nccl is None and request.deep and context.gpus:
        yield "NCCL", "--no-nccl" if request.nccl is False else "no other idle GPU", False, None
    if context.evidence.interrupted and not context.targets:
        yield "active tests", "interrupted", True, None


def _gates(context: Context) -> Iterator[Gap]:
    """A condition that was asked for cannot be met by a reading that is missing."""
    if context.request.local_rank is not None and len(context.driver.uuids) > 1:
        yield "other GPUs", "a rank checks only its own", False, None
    for target in context.targets:
        memory, clients = target.device.memory, target.device.clients
        if context.request.min_free and isinstance(memory, Unavailable):
            yield "--min-free", f"free memory: {memory.why}", True, target
        if (
            context.request.require_idle
            and isinstance(clients, Unavailable)
            and not context.usages[target].known
        ):
            yield "--require-idle", f"process list: {clients.why}", True, target


def _history(context: Context) -> Iterator[Gap]:
    history = context.evidence.history
    if isinstance(history, Unavailable) and history != NOT_COLLECTED:
        yield "history", history.why, False, None
    elif (known := got(history)) and known.not_saved:
        yield "adding this check to the history", known.not_saved, False, None


def _readings(context: Context) -> Iterator[Gap]:
    answering = [gpu for gpu in context.gpus if got(gpu.answered)]
    for path in dict.fromkeys(path for rule in RULES.values() for path in rule.reads):
        owner, name = path.split(".")
        subjects: list[tuple[Any, Target | None]] = [(context.host, None)]
        if owner == "gpu":
            subjects = [(gpu, Target(gpu, gpu)) for gpu in answering if not _has_other(gpu, name)]
        elif owner == "device":
            subjects = [(target.device, target) for gpu in answering for target in gpu.targets]
        elif not context.gpus and not fields_of(Host)[name].metadata["check"]:
            continue  # without a GPU, only the node's own checks have anything to miss
        if name == "rated_bandwidth" and not context.request.deep:
            continue
        for subject, target in subjects:
            value = getattr(subject, name)
            if isinstance(value, Unavailable) and value.unavailable != "not-collected":
                yield fields_of(subject.__class__)[name].metadata["label"], value.why, False, target
    for gpu in answering:
        links = got(gpu.nvlinks)
        if links and links.up and links.crc_errors_per_second is None:
            yield "NVLink errors", "not supported", False, Target(gpu, gpu)
    scan = got(context.host.holders)
    if scan and not scan.complete and any(not usage.idle for usage in context.usages.values()):
        why = "some could not be read" if context.host.root else "permission denied"
        yield "other users' device handles", why, False, None


def _has_other(gpu: Gpu, name: str) -> bool:
    return name in _ALTERNATIVES and got(getattr(gpu, _ALTERNATIVES[name])) is not None
