"""A failed test stands until that test passes: what a check adds to a GPU's record, and clears."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from gpudoctor.diagnosis.context import ref
from gpudoctor.diagnosis.gpu.active_tests import GPU_TESTS, tests_at
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.report import Finding, GpuReport, MigReport, Report
from gpudoctor.model.request import Level
from gpudoctor.model.standing import FailedTest, GpuRecord

WRONG_DATA = ("memory-corruption", "compute-mismatch")
# As symptoms these do not stand, since a look can see their cause.
_OF_A_TEST = (
    *("cuda-failed", "uvm-bad-state", "driver-hung", "driver-crashed"),
    *("nccl-p2p-broken", "underperforming"),
)
# Where these name no GPU, the library or the caller's settings may be at fault.
_OF_NAMED_GPUS = ("nccl-failed", "nccl-timeout")
_OF_THE_LINKS = ("nccl", "p2p")
_ORDER = get_args(Level)

Tested = list[tuple[Target, GpuReport | MigReport]]


def records_after(
    report: Report, records: list[GpuRecord], at_the_start: list[GpuRecord]
) -> list[GpuRecord]:
    """A check clears only what had failed when it began, since another may run beside it."""
    by_uuid = {one.uuid: one for one in records}
    old = [(one.uuid, failed) for one in at_the_start for failed in one.failed]
    for gpu, entry in zip(report.evidence.numbered_gpus, report.gpus, strict=True):
        if not (gpu.uuid and report.evidence.request.active):
            continue
        parts: list[GpuReport | MigReport] = [*entry.mig] or [entry]
        tested = list(zip(gpu.targets, parts, strict=False))
        record = by_uuid.get(gpu.uuid, GpuRecord(gpu.uuid))
        failed = [
            one
            for one in record.failed
            if (gpu.uuid, one) not in old or not _has_passed(one, report, gpu, tested)
        ]
        for new in _failures(report, tested):
            same = [one for one in failed if _is_the_same_test(one, new)]
            new.duration = max(one.duration for one in [new, *same])
            new.swept = any(one.swept for one in [new, *same])
            failed = [*(one for one in failed if one not in same), new]
        speeds = {name: value for name, value in entry.figures.items() if name.endswith("_rate")}
        record = replace(record, failed=failed, speeds=record.speeds | speeds)
        if _is_proved(entry, tested) and not failed:
            record.passed_at = report.time
        by_uuid.pop(gpu.uuid, None)  # so that the list ends with those that were tested last
        if record != GpuRecord(gpu.uuid):
            by_uuid[gpu.uuid] = record
    return list(by_uuid.values())


def _is_proved(entry: GpuReport, tested: Tested) -> bool:
    has_passed = bool(tested) and all(target.device.test.passed for target, _ in tested)
    return has_passed and entry.verdict in ("healthy", "degraded")


def _is_the_same_test(one: FailedTest, other: FailedTest) -> bool:
    return (one.fault, one.checks, one.mig_uuid) == (other.fault, other.checks, other.mig_uuid)


def _can_stand(found: Finding) -> bool:
    if not found.is_error or found.confidence != "confirmed" or found.of_the_job:
        return False
    is_of_a_test = found.id in _OF_A_TEST or (found.id in _OF_NAMED_GPUS and bool(found.gpus))
    return found.id in WRONG_DATA or (is_of_a_test and not found.caused_by)


def _failures(report: Report, tested: Tested) -> Iterator[FailedTest]:
    request = report.evidence.request
    for found in filter(_can_stand, report.findings):
        for target, entry in tested:
            checks = _checks_behind(found, entry) if found.concerns(ref(target)) else []
            if checks:
                level = _level_of(checks, request.level)
                yield FailedTest(
                    fault=found.id,
                    summary=found.summary,
                    action=found.action,
                    time=report.time,
                    checks=checks,
                    level=level,
                    duration=request.duration if level == "stress" else 0,
                    swept=found.id == "memory-corruption" and target.device.test.plan == "sweep",
                    mig_uuid=target.instance.uuid if target.instance else None,
                )


def _checks_behind(found: Finding, entry: GpuReport | MigReport) -> list[str]:
    if found.id == "underperforming":
        figure = str(found.facts.get("figure"))
        return [figure if figure in entry.figures else "compute"]
    failed = [name for name, outcome in entry.checks.items() if outcome == "failed"]
    if found.id.startswith("nccl-"):
        return [name for name in failed if name in _OF_THE_LINKS]
    # A job's own interpreter is not at hand for the next test, so our own tests stand in for it.
    own = {test.name for test in GPU_TESTS} | {"stress"}
    checks = [name for name in failed if name in own]
    return checks or (["compute", "tensor"] if failed and found.id in WRONG_DATA else [])


def _level_of(checks: list[str], level: Level) -> Level:
    if "stress" in checks:
        return "stress"
    if set(checks) <= {test.name for test in tests_at("quick")}:
        return "quick"
    return "quick" if checks == ["nccl"] and level == "quick" else "full"


def _has_passed(failed: FailedTest, report: Report, gpu: Gpu, tested: Tested) -> bool:
    request = report.evidence.request
    if _ORDER.index(request.level) < _ORDER.index(failed.level) or (
        request.duration < failed.duration
    ):
        return False
    where = [one for one in tested if one[0].device.uuid == (failed.mig_uuid or gpu.uuid)]
    if not where and report.evidence.whole_node:  # the GPU has been divided anew
        where = tested
    is_seen_again = any(
        found.id == failed.fault and found.severity != "info" and found.concerns(ref(target))
        for found in report.findings
        for target, _ in where
    )
    return bool(where) and not is_seen_again and all(_proves(failed, *one) for one in where)


def _proves(failed: FailedTest, target: Target, entry: GpuReport | MigReport) -> bool:
    test = target.device.test
    passed = {name for name, outcome in entry.checks.items() if outcome == "passed"}
    is_thorough = test.plan == "sweep" or not failed.swept
    return test.passed and is_thorough and set(failed.checks) <= {*passed, *entry.figures}
