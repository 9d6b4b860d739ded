"""Whether gloo runs a layout that NCCL will not."""

import os
import sys
import tempfile

from gpudoctor.collect.nccl.attempt import placement
from gpudoctor.collect.session import Session, stall_of
from gpudoctor.model.nccl import Gloo
from gpudoctor.model.readings import Reading, Unavailable


def try_gloo(session: Session, layout: list[str]) -> Reading[Gloo]:
    pool, python = session.pool, session.evidence.request.python or sys.executable
    with tempfile.TemporaryDirectory(prefix="gpudoctor-") as folder:
        calls = []
        for number in range(len(layout)):
            visible, ordinal = placement(layout, number)
            changes = {"CUDA_VISIBLE_DEVICES": visible, "GLOO_SOCKET_IFNAME": "lo"}
            place = {"number": number, "count": len(layout), "ordinal": ordinal}
            worker = pool.spawn("gloo", changes, python)
            calls.append(
                worker.start("torch.job.gloo", store=os.path.join(folder, "store"), **place)
            )
        until = pool.within(share=0.9)
        # One rank's failure would leave the others waiting for it.
        while pool.now() < until and all(c.state in ("running", "done") for c in calls):
            if all(call.wait(pool.within(0.05)) for call in calls):
                break
        unfinished = [stall_of(call) for call in calls if call.state != "done"]
        pool.kill(*(call.worker for call in calls))
    if any(call.readings.get("missing") for call in calls):
        return Unavailable(
            "unsupported", "torch is not installed; name its interpreter with --python"
        )
    if errors := [stall for stall in unfinished if stall.outcome != "timed-out"]:
        return Gloo(False, False, errors[0].detail.partition("\n")[0][:300])
    if unfinished:
        return Unavailable("timed-out", str(unfinished[0]))
    right = all(call.readings["right"] for call in calls)
    on_gpu = all(call.readings["on_gpu"] for call in calls)
    return Gloo(right, on_gpu, "" if right else "the sum was wrong")
