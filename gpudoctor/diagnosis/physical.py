"""Rules about the PCIe link, heat and power."""

from gpudoctor.diagnosis.case import Case, ref
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.model.gpu import POWER_BRAKE, Gpu, PcieLink
from gpudoctor.model.readings import got
from gpudoctor.model.results import Stress
from gpudoctor.model.units import list_text

_IDLE, _HW_SLOWDOWN, _SW_THERMAL, _HW_THERMAL = 0x1, 0x8, 0x20, 0x40
_MOST_REPLAYS = 80  # during one check; DCGM's limit
_LOADED = 50  # per cent utilisation
_WARM = 60  # degrees; under this, even the hotter memory is far from its limit


@rule("pcie-degraded", "warning", reads="gpu.pcie")
def pcie_degraded(case: Case) -> Claims:
    """The PCIe link is narrower, slower or noisier than it should be.

    What was seen: Fewer lanes under load than both ends support. At the full level also a lower
    generation, or over 80 replays during the test. An idle link is never judged.
    Why it matters: Copies and peer traffic slow down in proportion.
    What to do: Reseat the card or its riser, and check the slot's BIOS settings.
    When this is wrong: Boards that share lanes between slots, and external GPUs, are built so.
    Sources: nvml.h.
    """
    slots = {card.address: card.slot_width for card in case.cards}
    for gpu in case.gpus:
        busy = (got(gpu.utilisation) or 0) >= _LOADED
        link = got(gpu.pcie_loaded) or (got(gpu.pcie) if busy else None)
        if link is None and case.only_text and (idle := got(gpu.pcie)):
            yield from _narrow_when_pasted(gpu, idle)
        if link is None or gpu.shares_system_memory:
            continue
        widest = min(link.max_width, slots.get(gpu.pci or "") or link.max_width)
        # Only real copies make every card train up to its full generation.
        copied = any(got(target.device.test.host_copy) for target in gpu.targets)
        copied |= case.only_text and 0 < 2 * link.generation <= link.max_generation
        before = got(gpu.pcie) or link
        replays = (link.replays or 0) - (before.replays or 0)
        summaries = {
            f"runs at x{link.width}, not x{widest}": 0 < link.width < widest,
            f"runs at generation {link.generation}, not {link.max_generation}": copied
            and link.generation < link.max_generation,
            f"had to send {replays:,} packets again": copied and replays > _MOST_REPLAYS,
        }
        if wrong := [summary for summary, holds in summaries.items() if holds]:
            yield Claim(
                f"Under load the PCIe link {list_text(wrong)}.",
                [ref(gpu)],
                action="inspect-hardware",
                advice="Reseat the card or its riser, and check the slot's BIOS settings.",
                confidence="likely",
            )


def _narrow_when_pasted(gpu: Gpu, link: PcieLink) -> Claims:
    """The load and the slot are not known, and half width is often by design."""
    if 0 < link.width < link.max_width:
        far = 4 * link.width <= link.max_width
        yield Claim(
            f"The PCIe link runs at x{link.width}, not x{link.max_width}.",
            [ref(gpu)],
            action="inspect-hardware",
            advice="The slot may be built so. If not, reseat the card. To judge it under load:",
            commands=["gpudoctor check --level full"],
            severity="warning" if far else "info",
            confidence="likely" if far else "possible",
        )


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


@rule("thermal-throttle", "warning", reads="gpu.clock_reasons gpu.temperature")
def thermal_throttle(case: Case) -> Claims:
    """The GPU is slowing itself down to stay cool.

    What was seen: A thermal or hardware slowdown in two samples, or the slowdown temperature.
    Under 60 C it is only possible, and not reported beside a power brake. The power cap is normal
    under load, and is no fault.
    Why it matters: In a distributed job every rank waits for this GPU.
    What to do: Check fans, dust, airflow and the room's temperature.
    When this is wrong: Laptops run at their thermal limit by design.
    Sources: nvml.h.
    """
    for gpu in case.gpus:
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
                action="inspect-hardware",
                seen=_heat(gpu),
                advice="Check its fans and airflow." if for_heat else "Check its power and fans.",
                confidence="confirmed" if for_heat else "possible",
            )


@rule("power-brake", reads="gpu.clock_reasons")
def power_brake(case: Case) -> Claims:
    """The machine is holding the GPU's power brake.

    What was seen: The power brake among the clock reasons, in two samples.
    Why it matters: Clocks are halved or worse, usually because a power supply is failing.
    What to do: Check the power supplies, their feeds and the BMC's log.
    When this is wrong: Some boards assert the brake by mistake on cards that they do not know.
    Sources: nvml.h.
    """
    for gpu in case.gpus:
        if _clock_reasons(gpu) & POWER_BRAKE:
            yield Claim(
                "The power brake is on, which halves the clocks or worse.",
                [ref(gpu)],
                action="inspect-hardware",
                advice="Check the power supplies, their cables and the BMC's log.",
            )
