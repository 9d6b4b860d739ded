"""What a report says of each GPU beside its verdict: what was measured, and which card it is."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.growth import growth
from gpudoctor.diagnosis.gpu.speed import speeds
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report


def figures(context: Context, target: Target) -> dict[str, float]:
    test, nccl = target.device.test, context.evidence.nccl
    found = {f"{what}_rate": speed for what, speed in speeds(target).items()}
    if test.march_rate and test.plan == "sweep":
        found["march_rate"] = test.march_rate
    first = nccl.attempts[0] if nccl and nccl.attempts else None
    if nccl and first and first.bus_bandwidth and target.device.uuid in nccl.layout:
        found["nccl_bus_rate"] = first.bus_bandwidth
    if stress := got(test.stress):
        found["stress_seconds"] = stress.seconds
        if stress.peak_temperature is not None:
            found["peak_temperature"] = stress.peak_temperature
        if stress.peak_power is not None:
            found["peak_power"] = stress.peak_power
        if (power := got(target.gpu.power)) and power.limit:
            found["power_limit"] = power.limit
    if (fp8 := got(test.fp8_load)) and fp8.rate and "tensor_rate" in found:
        found["fp8_rate"] = fp8.rate
    if not target.instance:
        found |= growth(target.gpu)
    return found


def describe(context: Context, report: Report) -> None:
    # Recent drivers give every PCIe card the module id 1.
    slots_are_real = any(gpu.slot not in (None, 1) for gpu in context.gpus)
    for entry, gpu in zip(report.gpus, context.evidence.numbered_gpus, strict=True):
        entry.figures = figures(context, Target(gpu, gpu))
        entry.minor, entry.vbios = gpu.minor, gpu.vbios
        entry.serial, entry.part_number = gpu.serial, gpu.part_number
        entry.slot = gpu.slot if gpu.is_on_a_board or slots_are_real else None
        entry.lifetime_errors = _lifetime_errors(gpu)
        for part, target in zip(entry.mig, gpu.targets, strict=False):
            part.figures = figures(context, target)


def _lifetime_errors(gpu: Gpu) -> dict[str, int]:
    counts = {}
    if ecc := gpu.lifetime_ecc:
        counts = {"corrected": ecc.corrected, "uncorrected": ecc.uncorrected}
    if rows := got(gpu.row_remaps):
        counts["remapped_rows"] = rows.correctable + rows.uncorrectable
    if pages := got(gpu.retired_pages):
        counts["retired_pages"] = pages.count
    return counts
