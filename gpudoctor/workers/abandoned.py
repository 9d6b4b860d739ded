"""Workers of earlier checks that were killed but are stuck in the driver."""

import os
import time
from typing import TYPE_CHECKING

from gpudoctor.system.procfs import Task, list_numbers, process, read_text

if TYPE_CHECKING:
    from gpudoctor.model.evidence import AbandonedWorker

_LEAST_WAIT = 3.0
_YOUNG = 60.0  # seconds; the driver does not let go of a worker while it wakes or shuts down GPUs


def find_abandoned(patience: float) -> list[Task]:
    """The workers of earlier checks that are still there after a wait for them to exit."""
    began = time.monotonic()
    suspects = [
        pid
        for pid in list_numbers("/proc")
        if (read_text(f"/proc/{pid}/comm") or "").startswith("gpudoctor:")
    ]
    while True:
        tasks = [task for pid in suspects if (task := process(pid)) and task.life() == "exiting"]
        waited, oldest = time.monotonic() - began, max(map(_age, tasks), default=0)
        if not tasks or waited >= patience or (waited >= _LEAST_WAIT and oldest >= _YOUNG):
            break
        suspects = [task.pid for task in tasks]
        time.sleep(0.01)
    return tasks


def describe(task: Task) -> "AbandonedWorker":
    from gpudoctor.model.evidence import AbandonedWorker  # not before the workers have started

    places = (_waiting_in(thread.directory) for thread in task.threads())
    return AbandonedWorker(task.pid, task.name, _age(task), next(filter(None, places), None))


def _age(task: Task) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - task.started / os.sysconf("SC_CLK_TCK")


def _waiting_in(directory: str) -> str:
    return (read_text(f"{directory}/wchan") or "").lstrip("0")
