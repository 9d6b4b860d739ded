"""Evidence in, report out."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.engine.checks import device_checks, gpu_checks, node_checks, worst_of
from gpudoctor.diagnosis.engine.findings import find
from gpudoctor.diagnosis.engine.gaps import not_checked
from gpudoctor.diagnosis.subject import Checks
from gpudoctor.diagnosis.subjects import RULES, SUBJECTS
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.report import (
    SCHEMA_VERSION,
    THE_JOB,
    Finding,
    GpuRef,
    GpuReport,
    MigReport,
    Outcome,
    Report,
    Verdict,
    verdict_of,
)
from gpudoctor.model.secrets import mask_all
from gpudoctor.version import __version__


def diagnose(evidence: Evidence) -> Report:
    context = Context(mask_all(evidence))
    find(context)
    gaps = not_checked(context)
    gpus = [_gpu_report(context, gpu) for gpu in evidence.numbered_gpus]
    unsure = any(gap.essential for gap in gaps) or any(gpu.verdict == "unknown" for gpu in gpus)
    untested = evidence.only_text or any(gpu.untested for gpu in gpus)
    report = Report(
        schema_version=SCHEMA_VERSION,
        version=__version__,
        time=evidence.time,
        host=evidence.hostname,
        level=evidence.request.level,
        verdict=verdict_of(context.findings, unsure, untested),
        gpus=gpus,
        findings=context.findings,
        not_checked=gaps,
        evidence=evidence,
        driver=got(evidence.driver.version),
        checks=node_checks(context),
    )
    for subject in SUBJECTS:
        subject.describe(context, report)
    for finding in report.findings:
        finding.seen = list(map(str, finding.seen))  # a report holds no citations
    return report


def findings_against(device: GpuRef, findings: list[Finding]) -> list[Finding]:
    """The machine's faults that name the device, or that name none and count against every GPU."""
    about_it = (one for one in findings if one.concerns(device) and not one.of_the_job)
    return [one for one in about_it if one.gpus or RULES[one.id].blames_gpus]


def names_a_process(finding: Finding) -> bool:
    """Whether its subject holds a PID. A report of a later release may have unknown faults."""
    return finding.id in RULES and RULES[finding.id].of_a_process and finding.subject != THE_JOB


def _gpu_report(context: Context, gpu: Gpu) -> GpuReport:
    own = gpu_checks(context, gpu)
    each = {target: own | device_checks(context, target) for target in gpu.targets}
    checks, untested = worst_of([own, *each.values()]), any(map(_is_untested, each.values()))
    return GpuReport(
        index=gpu.index,
        uuid=gpu.uuid,
        pci=gpu.pci,
        name=gpu.name,
        verdict=_device_verdict(context, ref(gpu), checks, untested),
        untested=untested,
        checks=_outcomes(checks),
        verified_bytes=sum(target.device.test.verified_bytes for target in gpu.targets),
        mig=[
            MigReport(
                uuid=target.device.uuid,
                name=target.device.name,
                verdict=_device_verdict(context, ref(target), its, _is_untested(its)),
                untested=_is_untested(its),
                checks=_outcomes(its),
                verified_bytes=target.device.test.verified_bytes,
            )
            for target, its in each.items()
            if target.instance
        ],
    )


def _outcomes(checks: Checks) -> dict[str, Outcome]:
    return {name: result.outcome for name, result in checks.items()}


def _is_untested(checks: Checks) -> bool:
    return any(result.was_due for result in checks.values())


def _device_verdict(context: Context, device: GpuRef, checks: Checks, untested: bool) -> Verdict:
    has_no_result = any(result.outcome == "unknown" for result in checks.values())
    unsure = has_no_result or _has_an_unclaimed_failure(context.findings, device, checks)
    own = findings_against(device, context.findings)
    return verdict_of(own, unsure, untested or context.evidence.only_text)


def _has_an_unclaimed_failure(findings: list[Finding], device: GpuRef, checks: Checks) -> bool:
    """A device that failed a check must not pass merely because no rule has named the fault."""
    failed = [result for result in checks.values() if result.outcome == "failed"]
    # The finding of a shared check may name only the device that made all the others fail.
    if not all(result.is_shared for result in failed):
        findings = [one for one in findings if one.concerns(device) or _is_of_a_package(one)]
    if not all(result.runs_the_job for result in failed):
        findings = [one for one in findings if not one.of_the_job]
    return bool(failed) and not findings


def _is_of_a_package(finding: Finding) -> bool:
    """Such a fault names no GPU, though it fails that package's check on each."""
    return finding.of_the_job and finding.severity != "info" and not finding.gpus
