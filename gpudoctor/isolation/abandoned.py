"""Workers of earlier checks that were killed but are stuck in the driver."""

import os
import time

from gpudoctor.isolation.procfs import list_numbers, process, read_text


def find_abandoned(until: float) -> list[dict[str, object]]:
    """Those still there at `until`: a worker that is merely exiting goes before then."""
    suspects = [
        pid
        for pid in list_numbers("/proc")
        if (read_text(f"/proc/{pid}/comm") or "").startswith("gpudoctor:")
    ]
    while True:
        tasks = [task for pid in suspects if (task := process(pid)) and task.life() == "exiting"]
        if not tasks or time.monotonic() >= until:
            break
        suspects = [task.pid for task in tasks]
        time.sleep(0.01)
    uptime, ticks = time.clock_gettime(time.CLOCK_BOOTTIME), os.sysconf("SC_CLK_TCK")
    return [
        {
            "pid": task.pid,
            "name": task.name,
            "age": uptime - task.started / ticks,
            "waiting_in": next(
                filter(None, (_waiting_in(thread.directory) for thread in task.threads())), None
            ),
        }
        for task in tasks
    ]


def _waiting_in(directory: str) -> str:
    return (read_text(f"{directory}/wchan") or "").lstrip("0")
