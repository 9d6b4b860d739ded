"""Who else is on the GPUs that a job is about to get."""

import os

from gpudoctor.diagnosis.occupancy.promises import room_on
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.report import Report
from gpudoctor.system import leases
from gpudoctor.system.procfs import process
from gpudoctor.system.rank_env import local_rank
from gpudoctor.text.units import list_text, size_text


def neighbours_line(report: Report, uuids: set[str] | None = None) -> str | None:
    """None if the job has them to itself. `uuids` narrows the report's devices."""
    me = process(os.getpid())
    family = set(me.ancestors()) if me else set()
    is_a_rank = local_rank() is not None
    others: list[str] = []
    shared = []
    for target in report.evidence.targets:
        usage = usage_of(report.evidence, target)
        names = [
            job.label
            for job in usage.jobs
            if job.pid not in family and not (is_a_rank and job.job in family)
        ]
        if usage.in_use and not usage.jobs:
            names = ["a job that cannot be seen from here"]
        names = names or [holder.label for holder in target.device.leases]
        if names and (uuids is None or target.device.uuid in uuids):
            others += names
            shared.append(target)
    if not shared:
        return None
    places = list_text(target.label for target in shared)
    line = f"starting on {places}, beside {list_text(dict.fromkeys(others), most=3)}."
    rooms = (room_on(one, usage_of(report.evidence, one), one.device.leases) for one in shared)
    left = [room.free for room in rooms if room and room.promised]
    if left and not any(lease.size for lease in leases.own()):
        line += f" After the memory promised to others, {size_text(min(left))} is left for it."
    return line
