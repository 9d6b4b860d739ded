"""Slurm's Prolog, Epilog and HealthCheckProgram."""

import os
import time

from gpudoctor.checker import run_check
from gpudoctor.hooks.service.keeper import Keeper, look_request
from gpudoctor.hooks.service.notebook import Notebook, make_state_folder, say
from gpudoctor.hooks.service.reasons import is_another_vendors
from gpudoctor.hooks.slurm.job import job_hook
from gpudoctor.hooks.slurm.scheduler import Slurm
from gpudoctor.hooks.slurm.scontrol import Settings

__all__ = ["Settings", "run_hook"]

_HEALTH_CHECK_SECONDS = 50.0  # slurmd ends it after 60


def run_hook(settings: Settings) -> int:
    until = time.monotonic() + _HEALTH_CHECK_SECONDS
    # Slurm's numbers need not be CUDA's, so the job's GPUs are worked out from a look at them all.
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", "")
    moment = os.environ.get("SLURM_SCRIPT_CONTEXT", "")
    notebook = Notebook(f"/run/gpudoctor-hook.{os.path.basename(settings.node)}.json")
    try:
        make_state_folder()
        request = look_request(settings.policy, settings.history)
        if moment.startswith(("prolog", "epilog")):
            return job_hook(settings, request, notebook, visible, moment[0] == "e")
        os.environ.pop("SLURM_JOB_ID", None)  # or the node would be judged as a job's share of it
        look = run_check(request)  # first, so that a drain made during the check is seen
        if not is_another_vendors(look):
            Keeper(Slurm(settings, notebook), notebook, settings.dry_run).round(look, until)
    except Exception as error:  # a broken policy, or a fault of ours, must not drain the node
        say(f"THIS NODE IS NOT BEING CHECKED: {error}")
    return 0
