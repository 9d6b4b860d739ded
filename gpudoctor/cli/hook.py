"""gpudoctor hook"""

import os
import re
from typing import Any

import click
from click.core import ParameterSource

from gpudoctor.cli import options
from gpudoctor.model.errors import UsageError
from gpudoctor.settings.quantities import parse_duration
from gpudoctor.system.extras import require_extra

_ONLY_FOR = {
    "slurm": ("gres_order", "shared_gpus", "scontrol"),
    "kubernetes": ("node", "interval", "once", "taint", "kubelet", "driver_root", "metrics"),
}


@click.command("hook")
@click.argument("scheduler", type=click.Choice(list(_ONLY_FOR)))
@click.option(
    "--max-nodes",
    type=click.IntRange(min=0),
    metavar="N",
    help="Take at most this many nodes out.  [default: a tenth of the GPU nodes, and at least 2]",
)
@click.option("--dry-run", is_flag=True, help="Only say what it would do.")
@options.policy
@click.option(
    "--history",
    metavar="FILE",
    type=options.FILE,
    help="The file that keeps hardware findings, or '' for none.  "
    "[default: the policy's, or else /var/lib/gpudoctor/history.db]",
)
@click.option(
    "--gres-order",
    type=click.Choice(["nvml", "minor"]),
    help="Slurm: how it numbers GPUs, which is nvml with AutoDetect and minor with File= alone. "
    "Without this, a job is only looked at on a node where the two differ.",
)
@click.option(
    "--shared-gpus", is_flag=True, help="Slurm: jobs share GPUs, so the prolog gives them no load."
)
@click.option("--scontrol", metavar="FILE", type=options.FILE, help="Slurm: where scontrol is.")
@click.option(
    "--node",
    metavar="NAME",
    envvar="NODE_NAME",
    help="Kubernetes: this node's name.  [default: $NODE_NAME, or else the host's]",
)
@click.option(
    "--interval", metavar="TIME", default="1m", help="Kubernetes: between looks.  [default: 1m]"
)
@click.option("--once", is_flag=True, help="Kubernetes: do one round, and exit.")
@click.option("--taint", is_flag=True, help="Kubernetes: keep new pods off a faulty node.")
@click.option(
    "--kubelet",
    metavar="FOLDER",
    default="/var/lib/kubelet",
    help="Kubernetes: the kubelet's folder.  [default: /var/lib/kubelet]",
)
@click.option(
    "--driver-root",
    metavar="FOLDER",
    multiple=True,
    help="Kubernetes: look for the driver's libraries under this folder. Repeatable.",
)
@click.option(
    "--metrics",
    metavar="ADDRESS",
    default="127.0.0.1:9431",
    help="Kubernetes: serve the metrics here, or '' for nowhere.  [default: 127.0.0.1:9431]",
)
def command(scheduler: str, **given: Any) -> int:
    """Keep a cluster's bad nodes out of service, and its good ones in.

    A node leaves on a confirmed fault, within a cap, and returns once it is idle and has passed a
    test. `hook slurm` is Slurm's Prolog, Epilog and HealthCheckProgram. `hook kubernetes` is an
    agent that keeps its node's condition, and with --taint its own taint, up to date.
    """
    (other,) = set(_ONLY_FOR) - {scheduler}
    for name in _ONLY_FOR[other]:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"--{name.replace('_', '-')} is for `gpudoctor hook {other}`")
        del given[name]
    return _slurm(**given) if scheduler == "slurm" else _kubernetes(**given)


def _slurm(**given: Any) -> int:
    from gpudoctor.hooks.slurm import Settings, run_hook

    node = os.environ.get("SLURMD_NODENAME")
    if not node:
        raise UsageError("slurmd runs this, and sets SLURMD_NODENAME. Try `gpudoctor check`")
    return run_hook(Settings(node, **given))


def _kubernetes(node: str | None, interval: str, metrics: str, **given: Any) -> int:
    for module in ("lightkube", "h2", "prometheus_client"):
        require_extra(module, "kubernetes", "hook kubernetes")
    from gpudoctor.hooks.kubernetes.agent import run_agent
    from gpudoctor.hooks.kubernetes.scheduler import Settings
    from gpudoctor.hooks.kubernetes.server import parse_address

    name = (node or os.uname().nodename).strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name):
        raise UsageError(f"--node: {name!r} is not a node's name")
    seconds = parse_duration(interval, "--interval")
    address = parse_address(metrics) if metrics else None
    return run_agent(Settings(name, seconds, metrics=address, **given))
