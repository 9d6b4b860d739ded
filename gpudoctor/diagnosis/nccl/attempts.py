"""What a failed NCCL run is put down to, before any search for a cause."""

from gpudoctor.catalog.codes import INSUFFICIENT_DRIVER, NO_KERNEL_IMAGE, UNAVAILABLE
from gpudoctor.catalog.matching import cuda_codes_in
from gpudoctor.model.nccl import Attempt, Nccl

SLOWEST_START = 60.0  # seconds; a healthy DGX B200 has taken 55
_INVALID_USAGE = 5


def rejected_layout(nccl: Nccl) -> bool:
    """Whether the real run failed because of which devices the ranks were on."""
    failed = nccl.attempts[0].having("failed") if nccl.attempts else []
    # In exclusive mode, a second rank fails at its context, before NCCL can object.
    duplicate = any(rank.code in (_INVALID_USAGE, UNAVAILABLE) for rank in failed)
    return (nccl.shares_devices and duplicate) or (nccl.spans_mig and bool(failed))


def library_misfits(nccl: Nccl) -> bool:
    """Whether this libnccl was built for a newer driver, or for other GPUs."""
    said = nccl.attempts[0].messages if nccl.attempts else ""
    return bool(cuda_codes_in(said) & {INSUFFICIENT_DRIVER, NO_KERNEL_IMAGE})


def may_be_slow(nccl: Nccl, attempt: Attempt) -> bool:
    """Whether it was given up while a healthy start could still have been under way."""
    if not attempt.hung or attempt.was_disturbed or attempt.start_seconds is not None:
        return False
    starts = [one.start_seconds for one in nccl.attempts if one.start_seconds is not None]
    enough = min(SLOWEST_START, 2.5 * max(starts)) if starts else SLOWEST_START
    return attempt.seconds < 0.95 * enough
