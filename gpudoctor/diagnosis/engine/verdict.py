"""Evidence in, report out."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.engine.findings import find
from gpudoctor.diagnosis.engine.node_checks import node_checks
from gpudoctor.diagnosis.engine.not_checked import find_gaps
from gpudoctor.diagnosis.engine.suite_checks import test_results
from gpudoctor.diagnosis.gpu.checks import nvml_result
from gpudoctor.diagnosis.gpu.figures import figures
from gpudoctor.diagnosis.jobs.listing import job_gaps, job_rows
from gpudoctor.diagnosis.jobs.watch import watch_figures, watch_gaps
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import (
    OUTCOMES_WORST_FIRST,
    SCHEMA_VERSION,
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
    findings = find(context)
    gaps = find_gaps(context, findings)
    watch = evidence.watch
    gaps += watch_gaps(context, watch) if watch else []
    gaps += job_gaps(context) if evidence.request.jobs else []
    gpus = [_gpu_report(context, gpu, findings) for gpu in evidence.numbered_gpus]
    unsure = any(gap.essential for gap in gaps) or any(gpu.verdict == "unknown" for gpu in gpus)
    untested = evidence.only_text or any(gpu.untested for gpu in gpus)
    checks = node_checks(context, findings)
    watched = watch_figures(watch, findings) if watch else None
    for finding in findings:
        finding.seen = list(map(str, finding.seen))  # a report holds no citations
    return Report(
        schema_version=SCHEMA_VERSION,
        version=__version__,
        time=evidence.time,
        host=evidence.hostname,
        level=evidence.request.level,
        verdict=verdict_of(findings, unsure, untested),
        gpus=gpus,
        findings=findings,
        not_checked=gaps,
        evidence=evidence,
        driver=got(evidence.driver.version),
        watch=watched,
        checks=checks,
        jobs=job_rows(context) if evidence.request.jobs else [],
    )


def findings_against(device: GpuRef, findings: list[Finding]) -> list[Finding]:
    """The machine's faults that name the device, or that name none and count against every GPU."""
    about_it = (one for one in findings if one.concerns(device) and not one.of_the_job)
    return [one for one in about_it if one.gpus or RULES[one.id].blames_gpus]


def _device_verdict(
    device: GpuRef, checks: dict[str, Outcome], findings: list[Finding], untested: bool
) -> Verdict:
    own = findings_against(device, findings)
    # A failure that no rule has claimed must still not pass.
    # NCCL fails on every rank together, and its finding may name only the one at fault.
    failed = {name for name, outcome in checks.items() if outcome == "failed"}
    claims = findings if failed == {"nccl"} else [f for f in findings if f.concerns(device)]
    if failed - {"nccl", "torch"}:  # only those two run the job's software
        claims = [f for f in claims if not f.of_the_job]
    unclaimed = bool(failed) and not claims
    return verdict_of(own, unclaimed or "unknown" in checks.values(), untested)


def _verified(target: Target) -> int:
    memory = got(target.device.test.memory)
    return memory.verified if memory and not target.device.test.bad_memory else 0


def _gpu_report(context: Context, gpu: Gpu, findings: list[Finding]) -> GpuReport:
    checks: dict[str, Outcome] = {"nvml": nvml_result(context, gpu).outcome}
    each, untested, only_text = {}, {}, context.evidence.only_text
    for target in gpu.targets:
        results = test_results(context, target)
        each[target] = checks | {name: result.outcome for name, result in results.items()}
        untested[target] = any(result.was_due for result in results.values())
    for name in dict.fromkeys(
        [one.name for one in context.tests_at("quick")]
        + [name for own in each.values() for name in own]
    ):
        outcomes = [checks.get(name, "skipped"), *(c.get(name, "skipped") for c in each.values())]
        checks[name] = min(outcomes, key=OUTCOMES_WORST_FIRST.index)
    instances = [
        MigReport(
            uuid=target.device.uuid,
            name=target.device.name,
            verdict=_device_verdict(ref(target), own, findings, untested[target] or only_text),
            untested=untested[target],
            checks=own,
            verified_bytes=_verified(target),
            figures=figures(context, target),
        )
        for target, own in each.items()
        if target.instance
    ]
    return GpuReport(
        index=gpu.index,
        uuid=gpu.uuid,
        pci=gpu.pci,
        name=gpu.name,
        verdict=_device_verdict(ref(gpu), checks, findings, any(untested.values()) or only_text),
        untested=any(untested.values()),
        checks=checks,
        verified_bytes=sum(map(_verified, gpu.targets)),
        figures=figures(context, Target(gpu, gpu)),
        mig=instances,
        minor=gpu.minor,
        vbios=gpu.vbios,
        serial=gpu.serial,
        part_number=gpu.part_number,
        slot=gpu.slot if _slot_is_real(context, gpu) else None,
        lifetime_errors=_lifetime_errors(gpu),
    )


def _slot_is_real(context: Context, gpu: Gpu) -> bool:
    """Recent drivers give every PCIe card the module id 1."""
    return gpu.is_on_a_board or any(other.slot not in (None, 1) for other in context.gpus)


def _lifetime_errors(gpu: Gpu) -> dict[str, int]:
    ecc, rows, pages = gpu.lifetime_ecc, got(gpu.row_remaps), got(gpu.retired_pages)
    counts = {"corrected": ecc.corrected, "uncorrected": ecc.uncorrected} if ecc else {}
    counts |= {"remapped_rows": rows.correctable + rows.uncorrectable} if rows else {}
    return counts | ({"retired_pages": pages.count} if pages else {})
