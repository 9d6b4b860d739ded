"""What the full and stress levels measured on a device."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.growth import growth
from gpudoctor.diagnosis.gpu.speed import speeds
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got


def figures(context: Context, target: Target) -> dict[str, float]:
    test, nccl = target.device.test, context.evidence.nccl
    found = {f"{what}_rate": speed for what, speed in speeds(target).items()}
    if test.march_rate and test.plan == "sweep":
        found["march_rate"] = test.march_rate
    if (
        nccl
        and nccl.attempts
        and target.device.uuid in nccl.layout
        and nccl.attempts[0].bus_bandwidth
    ):
        found["nccl_bus_rate"] = nccl.attempts[0].bus_bandwidth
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
