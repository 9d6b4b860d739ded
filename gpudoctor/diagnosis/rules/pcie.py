"""The rule about the PCIe link."""

from gpudoctor.criteria.growth import growth, seconds_counted
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.model.gpu import Gpu, PcieLink
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_MOST_REPLAYS = 80  # during one check, or a minute of a longer one; DCGM's limit
_LOADED = 50  # per cent utilisation


@rule(
    "pcie-degraded",
    "warning",
    reads=("gpu.pcie",),
    action="inspect-hardware",
    consults=("gpu.pcie_loaded", "gpu.utilisation"),
)
def pcie_degraded(context: Context) -> Claims:
    """The PCIe link is narrower, slower or noisier than it should be.

    What was seen: Fewer lanes under load than both ends support. At the full level also a lower
    generation, or over 80 replays during the test, or in a minute of a longer one. An idle link is
    never judged.
    Why it matters: Copies and peer traffic slow down in proportion.
    What to do: Reseat the card or its riser, and check the slot's BIOS settings.
    When this is wrong: Boards that share lanes between slots, and external GPUs, are built so.
    Sources: nvml.h.
    """
    slots = {card.address: card.slot_width for card in context.cards}
    for gpu in context.gpus:
        busy = (got(gpu.utilisation) or 0) >= _LOADED
        link = got(gpu.pcie_loaded) or (got(gpu.pcie) if busy else None)
        if link is None and "pcie" in gpu.quotes and (idle := got(gpu.pcie)):
            yield from _narrow_when_pasted(gpu, idle)
        if link is None or gpu.shares_system_memory:
            continue
        widest = min(link.max_width, slots.get(gpu.pci or "") or link.max_width)
        # Only real copies make every card train up to its full generation.
        copied = any(got(target.device.test.host_copy) for target in gpu.targets)
        copied |= "pcie" in gpu.quotes and 0 < 2 * link.generation <= link.max_generation
        before = got(gpu.pcie) or link
        replays = growth(gpu).get("pcie_replays", (link.replays or 0) - (before.replays or 0))
        most_replays = _MOST_REPLAYS * max(1, seconds_counted(gpu) / 60)
        summaries = {
            f"runs at x{link.width}, not x{widest}": 0 < link.width < widest,
            f"runs at generation {link.generation}, not {link.max_generation}": copied
            and link.generation < link.max_generation,
            f"had to send {replays:,} packets again": copied and replays > most_replays,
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
