"""The rules about who has the memory, and the readings that they lacked."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.occupancy import abandoned, ghost_memory, imbalance, occupied, oom
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.readings import Unavailable, got


def _gaps(context: Context) -> Gaps:
    # A condition that was asked for cannot be met by a reading that is missing.
    for target, usage in context.usages.items():
        memory, clients = target.device.memory, target.device.clients
        if context.request.min_free and isinstance(memory, Unavailable):
            yield Gap("--min-free", f"free memory: {memory.why}", True, target)
        if context.request.require_idle and isinstance(clients, Unavailable) and not usage.known:
            yield Gap("--require-idle", f"process list: {clients.why}", True, target)
    scan = got(context.host.holders)
    if scan and not scan.complete and any(not usage.idle for usage in context.usages.values()):
        why = "some could not be read" if context.host.root else "permission denied"
        yield Gap("other users' device handles", why)


OCCUPANCY = Subject("GPU memory", [ghost_memory, occupied, abandoned, oom, imbalance], gaps=_gaps)
