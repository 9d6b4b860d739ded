"""Slurm's Prolog, Epilog and HealthCheckProgram."""

import os

from gpudoctor.hooks.slurm.drain import Memory, Settings, say
from gpudoctor.hooks.slurm.health import health_check
from gpudoctor.hooks.slurm.job import job_hook
from gpudoctor.settings.request import build_request

__all__ = ["Settings", "run_hook"]


def run_hook(settings: Settings) -> int:
    # Slurm's numbers need not be CUDA's, so the job's GPUs are worked out from a look at them all.
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", "")
    moment = os.environ.get("SLURM_SCRIPT_CONTEXT", "")
    try:
        look = build_request(
            level="passive",
            nccl=False,
            lenient=True,
            policy=settings.policy,
            history=settings.history,
        )
        if moment.startswith(("prolog", "epilog")):
            return job_hook(settings, look, Memory(settings.node), visible, moment[0] == "e")
        os.environ.pop("SLURM_JOB_ID", None)  # or the node would be judged as a job's share of it
        health_check(settings, look, Memory(settings.node))
    except Exception as error:  # a broken policy, or a fault of ours, must not drain the node
        say(f"THIS NODE IS NOT BEING CHECKED: {error}")
    return 0
