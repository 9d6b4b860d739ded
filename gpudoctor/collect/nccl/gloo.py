"""Whether gloo runs a layout that NCCL will not."""

import os
import sys
import tempfile

from gpudoctor.collect.nccl.attempt import placement
from gpudoctor.collect.session import Session, stall_of
from gpudoctor.model.evidence import Stall
from gpudoctor.model.nccl import Gloo
from gpudoctor.model.readings import Reading, Unavailable
from gpudoctor.model.replies import AllReduce
from gpudoctor.workers.remote import torch_job


def try_gloo(session: Session, layout: list[str]) -> Reading[Gloo]:
    pool, python = session.pool, session.evidence.request.python or sys.executable
    with tempfile.TemporaryDirectory(prefix="gpudoctor-") as folder:
        calls = []
        for number in range(len(layout)):
            visible, ordinal = placement(layout, number)
            changes = {"CUDA_VISIBLE_DEVICES": visible, "GLOO_SOCKET_IFNAME": "lo"}
            worker, store = pool.spawn("gloo", changes, python), os.path.join(folder, "store")
            calls.append(worker.start(torch_job.gloo, store, number, len(layout), ordinal))
        until = pool.within(share=0.9)
        # One rank's failure would leave the others waiting for it.
        while pool.now() < until and all(c.state in ("running", "done") for c in calls):
            if all(call.wait(pool.within(0.05)) for call in calls):
                break
        unfinished = [stall_of(call) for call in calls if call.state != "done"]
        pool.kill(*(call.worker for call in calls))
    return _outcome([call.read_into(AllReduce()) for call in calls], unfinished)


def _outcome(results: list[AllReduce], unfinished: list[Stall]) -> Reading[Gloo]:
    if not all(result.has_torch for result in results):
        return Unavailable(
            "unsupported", "torch is not installed; name its interpreter with --python"
        )
    if errors := [stall for stall in unfinished if stall.outcome != "timed-out"]:
        return Gloo(False, False, errors[0].detail.partition("\n")[0][:300])
    if unfinished:
        return Unavailable("timed-out", str(unfinished[0]))
    right = all(result.right for result in results)
    on_gpu = all(result.on_gpu for result in results)
    return Gloo(right, on_gpu, "" if right else "the sum was wrong")
