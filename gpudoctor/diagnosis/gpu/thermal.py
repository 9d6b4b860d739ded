"""Rules about heat and power."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import POWER_BRAKE, Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.results import Stress

_IDLE, _HW_SLOWDOWN, _SW_THERMAL, _HW_THERMAL = 0x1, 0x8, 0x20, 0x40
_WARM = 60  # degrees; under this, even the hotter memory is far from its limit


def _stresses(gpu: Gpu) -> list[Stress]:
    return [stress for target in gpu.targets if (stress := got(target.device.test.stress))]


def _clock_reasons(gpu: Gpu) -> int:
    """Now, or under load: the GPU has cooled by the time that a stress test has ended."""
    reasons = got(gpu.clock_reasons) or 0
    for stress in _stresses(gpu):
        reasons = (reasons | stress.clock_reasons) & ~_IDLE
    return reasons


def _peak_temperature(gpu: Gpu) -> int | None:
    heat = got(gpu.temperature)
    peaks = (stress.peak_temperature or 0 for stress in _stresses(gpu))
    return max([heat.current, *peaks]) if heat else None


def _heat(gpu: Gpu) -> list[str]:
    heat = got(gpu.temperature)
    if heat is None:
        return []
    limit = f"; it slows down at {heat.slowdown} C" if heat.slowdown else ""
    return [f"{gpu.label} reached {_peak_temperature(gpu)} C{limit}."]


@Rule(
    "thermal-throttle",
    "warning",
    cleared_by=("clock_reasons",),
    reads=("gpu.clock_reasons", "gpu.temperature"),
    action="inspect-hardware",
)
def thermal_throttle(context: Context) -> Claims:
    """The GPU is slowing itself down to stay cool.

    What was seen: A thermal or hardware slowdown in two samples, or the slowdown temperature.
    Under 60 C it is only possible, and not reported beside a power brake. The power cap is normal
    under load, and is no fault.
    Why it matters: In a distributed job every rank waits for this GPU.
    What to do: Check fans, dust, airflow and the room's temperature.
    When this is wrong: Laptops run at their thermal limit by design.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        reasons, heat = _clock_reasons(gpu), got(gpu.temperature)
        too_hot = heat and heat.slowdown and heat.current >= heat.slowdown
        too_hot = too_hot or any(stress.overheated for stress in _stresses(gpu))
        # Some idle laptop GPUs keep the software flag set while cold.
        thermal = reasons & _HW_THERMAL or (reasons & _SW_THERMAL and not reasons & _IDLE)
        peak = _peak_temperature(gpu)
        for_heat = too_hot or (thermal and (peak is None or peak >= _WARM))
        # A power brake sets the other slowdown flags with it.
        if for_heat or ((thermal or reasons & _HW_SLOWDOWN) and not reasons & POWER_BRAKE):
            why = "because of heat" if for_heat else "by its own protection, for heat or power"
            yield Claim(
                f"The GPU is being slowed down {why}.",
                [ref(gpu)],
                seen=_heat(gpu),
                advice="Check its fans and airflow." if for_heat else "Check its power and fans.",
                confidence="confirmed" if for_heat else "possible",
            )


@Rule("power-brake", reads=("gpu.clock_reasons",))
def power_brake(context: Context) -> Claims:
    """The machine is holding the GPU's power brake.

    What was seen: The power brake among the clock reasons, in two samples.
    Why it matters: Clocks are halved or worse, usually because a power supply is failing.
    What to do: Check the power supplies, their feeds and the BMC's log.
    When this is wrong: Some boards assert the brake by mistake on cards that they do not know.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        if _clock_reasons(gpu) & POWER_BRAKE:
            yield Claim(
                "The power brake is on, which halves the clocks or worse.",
                [ref(gpu)],
                action="inspect-hardware",
                advice="Check the power supplies, their cables and the BMC's log.",
            )
