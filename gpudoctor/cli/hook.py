"""gpudoctor hook"""

import os
from typing import Any

import click

from gpudoctor.cli import options
from gpudoctor.hooks.slurm import Settings, run_hook
from gpudoctor.model.errors import UsageError


@click.command("hook")
@click.argument("scheduler", type=click.Choice(["slurm"]))
@click.option(
    "--gres-order",
    type=click.Choice(["nvml", "minor"]),
    help="How Slurm numbers GPUs: nvml with AutoDetect, minor with File= alone. Without this, a "
    "node on which the two differ is only looked at.",
)
@click.option(
    "--shared-gpus", is_flag=True, help="Jobs share GPUs, through shards or MPS: give them no load."
)
@click.option("--scontrol", metavar="FILE", type=options.FILE, help="Where scontrol is.")
@options.policy
@options.history
def command(scheduler: str, **given: Any) -> int:
    """Be Slurm's Prolog, Epilog and HealthCheckProgram.

    The first two test the job's GPUs, and exit 1 where the node should be drained. The health check
    only looks, drains the node itself, and lifts its own drains when the fault is shown to be gone.
    """
    node = os.environ.get("SLURMD_NODENAME")
    if not node:
        raise UsageError("slurmd runs this, and sets SLURMD_NODENAME. Try `gpudoctor check`")
    return run_hook(Settings(node, **given))
