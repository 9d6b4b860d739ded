"""Narrow links and AER errors on the way from a GPU or an adapter to the root."""

from collections import defaultdict
from collections.abc import Collection

from gpudoctor.catalog.weights import Weight
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import latest_counts, rises
from gpudoctor.diagnosis.node.kernel_lines import from_line, latest
from gpudoctor.diagnosis.rdma.ports import Ports
from gpudoctor.diagnosis.rule import Claim, Claims
from gpudoctor.model.node import PciePath
from gpudoctor.model.readings import got
from gpudoctor.text.units import HOUR, count_text, list_text

_RESEAT = "Reseat the card, riser or cable at that address, and check the slot's BIOS settings."
_WIDEST = 32  # a device that is gone reads as 63 or 255
_MANY_LINES = 10  # of corrected errors, in an hour


def _paths(context: Context) -> list[tuple[str, PciePath]]:
    """The paths to the GPUs in scope and the adapters that jobs use, each with its name."""
    adapters = {one.name for one in Ports(context).adapters}
    gpus = {gpu.pci: gpu.label for gpu in context.gpus if not gpu.shares_system_memory}
    paths = [path for path in got(context.host.pcie_paths) or [] if path.devices]
    named = ((path.adapter or gpus.get(path.devices[-1].address), path) for path in paths)
    return [(name, path) for name, path in named if name and (name in adapters or not path.adapter)]


def path_claims(context: Context, judged_under_load: Collection[str | None]) -> Claims:
    behind = defaultdict(list)
    paths = _paths(context)
    for name, path in paths:
        for device in path.devices:
            behind[device.address].append(name)
    adapters = {path.devices[-1].address: name for name, path in paths if path.adapter}
    counted = list(_counted(context, behind))
    with_counts = {claim.subject for claim in counted}
    claims = [
        *(claim for _, path in paths for claim in _narrow(path, judged_under_load)),
        *counted,
        *(claim for claim in _logged(context, behind) if claim.subject not in with_counts),
    ]
    for claim in claims:
        address = claim.subject or ""
        claim.subject = adapters.get(address, address)
        if address in behind and address not in adapters:
            claim.seen.append(f"It is on the path of {list_text(behind[address])}.")
        yield claim


def _narrow(path: PciePath, judged_under_load: Collection[str | None]) -> Claims:
    """A switch is two devices, so the links are every other pair, counted from the leaf."""
    upwards = path.devices[::-1]
    for lower, upper in zip(upwards[::2], upwards[1::2], strict=False):
        is_a_gpu = lower is upwards[0] and path.adapter is None
        # In a slot of the board's own, a GPU may save power by its width, or share its lanes.
        if is_a_gpu and (len(upwards) == 2 or lower.address in judged_under_load):
            continue
        widths = [lanes for end in (upper, lower) if (lanes := _lanes(end.width))]
        widest = min(_lanes(lower.max_width), _lanes(upper.max_width))
        if widths and (width := min(widths)) < widest:
            yield Claim(
                f"The PCIe link runs at x{width}, not x{widest}.",
                action="inspect-hardware",
                advice=_RESEAT,
                confidence="likely",
                facts={"width": width, "expected": widest},
                subject=(upper if is_a_gpu or lower.width != width else lower).address,
            )


def _lanes(width: int | None) -> int:
    return width if width and width <= _WIDEST else 0


def _counted(context: Context, addresses: Collection[str]) -> Claims:
    grown, counts = rises(context.evidence), latest_counts(context.evidence)
    for address in addresses:
        errors = list(map(str, grown.get(address, [])))
        if fatal := address in counts and counts[address].totals.get("aer_dev_fatal"):
            errors.append(f"{count_text(fatal, 'fatal error')} since the boot")
        if errors:
            yield Claim(
                f"The PCIe link had {list_text(errors)}.",
                action="inspect-hardware",
                advice=_RESEAT,
                confidence="likely",
                subject=address,
            )


def _logged(context: Context, addresses: Collection[str]) -> Claims:
    """A paste does not say what is behind a port, and a laptop's Wi-Fi logs corrected errors."""
    is_mapped = got(context.host.pcie_paths) is not None
    corrected = context.node_events("aer-corrected")
    for event in latest(context, "aer-corrected", "aer-nonfatal", "aer-fatal"):
        is_ours = event.part in addresses or (event.age is None and event.text.startswith("mlx5"))
        if not is_ours and (is_mapped or event.age is not None):
            continue
        if event.kind != "aer-corrected":
            kind = "a fatal" if event.kind == "aer-fatal" else "an uncorrected"
            yield from from_line(
                event, event.part, f"The PCIe link had {kind} error.", _RESEAT, "glitch"
            )
            continue
        recent = [one for one in corrected if one.part == event.part and (one.age or 0) <= HOUR]
        is_a_storm = len(recent) >= _MANY_LINES
        if is_a_storm or event.age is None:
            summary = "The PCIe link reports corrected errors."
            weight: Weight = "glitch" if is_a_storm or is_ours else "note"
            advice = (
                _RESEAT if is_ours else f"It matters if a GPU or an adapter is there. {_RESEAT}"
            )
            yield from from_line(event, event.part, summary, advice, weight)
