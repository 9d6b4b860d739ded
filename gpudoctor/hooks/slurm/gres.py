"""Whether the node has what Slurm's Gres says, and if not, whether a card or the Gres is wrong."""

import re
from collections import Counter

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text, list_text

_PROFILE = re.compile(r"\d+g\.\d+gb")


def difference(gres: dict[str, int], evidence: Evidence) -> str | None:
    """How the node differs from what Slurm counts on. `gres` has the count of each type."""
    wanted = Counter[str]()
    for kind, count in gres.items():
        wanted.update(dict.fromkeys(_PROFILE.findall(kind)[:1], count))
    names = [instance.name for gpu in evidence.gpus for instance in gpu.mig]
    present = Counter(one for name in names for one in _PROFILE.findall(name or "")[:1])
    if all(names) and (short := wanted - present):
        counts = (f"{wanted[one]} of MIG {one}, and the node has {present[one]}" for one in short)
        return f"Gres has {list_text(counts)}"
    if (total := sum(gres.values())) != devices(evidence):
        return f"Gres counts {total}, and the node has {count_text(devices(evidence), 'device')}"
    return None


def devices(evidence: Evidence) -> int:
    """A site may hand out a card in MIG mode whole, for its jobs to divide."""
    return max(len(evidence.gpus), len(evidence.targets))


def may_have_lost_a_card(evidence: Evidence, most_seen: int) -> bool:
    """A card that is gone since the boot leaves no trace on the bus, so the numbers must tell."""
    listed, cards = len(evidence.gpus), got(evidence.host.pci)
    unlisted = {card.address for card in cards or []} - {gpu.pci for gpu in evidence.gpus}
    is_loose = any(one.address in unlisted and one.driver != "vfio-pci" for one in cards or [])
    if cards is None or is_loose or not listed or listed < most_seen:
        return True
    policy = evidence.request.policy
    if policy and policy.gpus is not None:
        return listed < policy.gpus
    # Servers have 1, 2, 4 or 8 cards, so with 3 or 7 it is hardly the Gres that is wrong.
    return listed.bit_count() > 1
