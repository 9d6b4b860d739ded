"""The rule about PCIe links."""

from collections.abc import Iterator

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.growth import growth, seconds_counted
from gpudoctor.diagnosis.node.pcie_path import path_claims
from gpudoctor.diagnosis.rdma.port_states import MOVE_THE_INSTANCE
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Gpu, PcieLink
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_MOST_REPLAYS = 80  # during one check, or a minute of a longer one; DCGM's limit
_LOADED = 50  # per cent utilisation
_RESEAT = "Reseat the card or its riser, and check the slot's BIOS settings."


@Rule(
    "pcie-degraded",
    "warning",
    reads=("gpu.pcie",),
    action="inspect-hardware",
    consults=("gpu.pcie_loaded", "gpu.utilisation", "host.pcie_paths"),
    check="pcie-path",
)
def pcie_degraded(context: Context) -> Claims:
    """A PCIe link is narrower, slower or noisier than it should be.

    What was seen: On a GPU's own link, fewer lanes under load than both ends support. At the full
    level also a lower generation, or over 80 replays during the test, or in a minute of a longer
    one. On the path from a GPU or an adapter to the root, a narrow link at a switch, a fatal AER
    error, or other AER errors that grow. An idle link's speed is never judged, nor the path in a
    virtual machine.
    Why it matters: Copies and peer traffic slow down in proportion.
    What to do: Reseat the card or its riser, and check the slot's BIOS settings.
    When this is wrong: Boards that share lanes between slots, and external GPUs, are built so.
    Half width is only a note where the slot is not known, unless a sibling has more lanes.
    Sources: nvml.h; the kernel's sysfs-bus-pci and its AER statistics.
    """
    own = list(_own_links(context))
    yield from own
    yield from path_claims(context, {gpu.pci for claim in own for gpu in claim.gpus})


def _own_links(context: Context) -> Claims:
    slots = {card.address: card.slot_width for card in context.cards}
    for gpu in context.gpus:
        busy = (got(gpu.utilisation) or 0) >= _LOADED
        link = got(gpu.pcie_loaded) or (got(gpu.pcie) if busy else None)
        if link is None and "pcie" in gpu.quotes and (idle := got(gpu.pcie)):
            yield from _narrow_when_pasted(gpu, idle)
        if link is None or gpu.shares_system_memory:
            continue
        slot = None if context.host.virtual else slots.get(gpu.pci or "")
        widest = min(link.max_width, slot or link.max_width)
        if slot is None and _may_be_built_so(context, gpu, link):
            yield _half_width_note(gpu, link)
            widest = link.width
        if wrong := list(_shortcomings(gpu, link, widest)):
            yield Claim(
                f"Under load the PCIe link {list_text(wrong)}.",
                [ref(gpu)],
                advice=MOVE_THE_INSTANCE if context.host.virtual else _RESEAT,
                confidence="likely",
            )


def _shortcomings(gpu: Gpu, link: PcieLink, widest: int) -> Iterator[str]:
    if 0 < link.width < widest:
        yield f"runs at x{link.width}, not x{widest}"
    # Only real copies make every card train up to its full generation.
    copied = any(got(target.device.test.host_copy) for target in gpu.targets)
    pasted_far_below = "pcie" in gpu.quotes and 0 < 2 * link.generation <= link.max_generation
    if not (copied or pasted_far_below):
        return
    if link.generation < link.max_generation:
        yield f"runs at generation {link.generation}, not {link.max_generation}"
    before = got(gpu.pcie) or link
    replays = growth(gpu).get("pcie_replays", (link.replays or 0) - (before.replays or 0))
    if replays > _MOST_REPLAYS * max(1, seconds_counted(gpu) / 60):
        yield f"had to send {replays:,} packets again"


def _may_be_built_so(context: Context, gpu: Gpu, link: PcieLink) -> bool:
    """Clouds give a T4, an A10G or an L40S half its lanes."""
    siblings = (got(other.pcie_loaded) for other in context.gpus if other.name == gpu.name)
    is_the_widest = all(sibling.width <= link.width for sibling in siblings if sibling)
    return 2 * link.width == link.max_width and is_the_widest


def _half_width_note(gpu: Gpu, link: PcieLink) -> Claim:
    return Claim(
        f"The PCIe link runs at x{link.width} of x{link.max_width}, as many slots are built to.",
        [ref(gpu)],
        action="none",
        severity="info",
        confidence="possible",
    )


def _narrow_when_pasted(gpu: Gpu, link: PcieLink) -> Claims:
    """The load and the slot are not known, and half width is often by design."""
    if 0 < link.width < link.max_width:
        far = 4 * link.width <= link.max_width
        yield Claim(
            f"The PCIe link runs at x{link.width}, not x{link.max_width}.",
            [ref(gpu)],
            advice="The slot may be built so. If not, reseat the card. To judge it under load:",
            commands=["gpudoctor check --level full"],
            severity="warning" if far else "info",
            confidence="likely" if far else "possible",
        )
