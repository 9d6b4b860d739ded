"""Workers that are started before it is certain that the next check will want them."""

from collections.abc import Mapping

from gpudoctor.workers.client import Worker, environment_with
from gpudoctor.workers.running_time import RunningClock

_spares: dict[str, Worker] = {}


def start(role: str, changes: Mapping[str, str | None]) -> Worker:
    clock = RunningClock()
    clock.end()  # until a pool gives it one, nothing waits for it
    _spares[role] = Worker(role, changes, None, clock)
    return _spares[role]


def take(role: str, changes: Mapping[str, str | None], clock: RunningClock) -> Worker | None:
    """The spare for this role, if its environment is the one that is wanted."""
    worker = _spares.pop(role, None)
    if worker and worker.alive and worker.environment == environment_with(changes, None):
        worker.clock = clock
        return worker
    if worker:
        worker.kill()
    return None


def discard() -> None:
    while _spares:
        _spares.popitem()[1].kill()
