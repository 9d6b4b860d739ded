"""The check that `run` makes just before a job."""

from dataclasses import replace

from gpudoctor.model.request import Request
from gpudoctor.system.rank_env import local_rank, local_ranks


def as_gate(request: Request) -> Request:
    """A check made just before a job. A rank keeps to its own GPU: the others may have started."""
    request = replace(request, needs_room=True, prove_busy=not request.require_idle)
    if not (request.gpus or request.ranks):
        request.local_rank = local_rank()
        request.local_ranks = local_ranks() or 1
    return request
