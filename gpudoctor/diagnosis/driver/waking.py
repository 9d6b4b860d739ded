"""Without persistence mode the driver starts each GPU afresh, in turn, which looks like a hang."""

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import WORKER_PREFIX
from gpudoctor.model.readings import got

SECONDS_TO_WAKE = 5.0  # for each GPU; eight healthy ones have taken over 25 s


def gpus_to_wake(evidence: Evidence) -> int:
    """How many GPUs the driver may still have been starting. 0 once all have answered."""
    if evidence.driver.wake_seconds is not None or evidence.driver.persistent:
        return 0
    answered = sum(bool(got(gpu.answered)) for gpu in evidence.gpus)
    if answered and answered == len(evidence.gpus):
        return 0
    cards = [card for card in got(evidence.host.pci) or [] if card.driver == "nvidia"]
    count = max(1, len(cards), got(evidence.driver.gpu_count) or 0)
    # Whoever has a GPU's node open keeps it awake, which is all that nvidia-persistenced does.
    kept_awake = {
        node
        for holder in evidence.host.all_holders
        if not holder.name.startswith(WORKER_PREFIX)
        for node in holder.opened
        if node[-1:].isdecimal()
    }
    return max(0, count - max(answered, len(kept_awake)))
