"""gpudoctor check"""

from typing import Any, get_args

import click

from gpudoctor.api import build_request, run_check
from gpudoctor.cli.output import Output, complain, output_options
from gpudoctor.cli.progress import stress_bar
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Level


@click.command("check")
@click.option(
    "--level",
    type=click.Choice(get_args(Level), case_sensitive=False),
    default="quick",
    envvar="GPUDOCTOR_LEVEL",
    help="passive only looks. quick, the default, tests every idle GPU. full adds March C-, "
    "bandwidths, peer copies and tensor cores. stress then keeps the load on.",
)
@click.option("--duration", metavar="TIME", help="How long the stress level loads.  [default: 60s]")
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="LIST",
    help="Only these GPUs: nvidia-smi's numbers, UUIDs or MIG ids.",
)
@click.option("--include-busy", is_flag=True, help="Give busy GPUs a small test too.")
@click.option(
    "--nccl/--no-nccl",
    default=None,
    help="Insist on the NCCL test, or skip it. By default it runs on two or more idle GPUs.",
)
@click.option(
    "--ranks",
    metavar="LIST",
    help="Judge a planned layout: each rank's CUDA ordinal, UUID or MIG id, as in 0,0,1,1.",
)
@click.option(
    "--python", metavar="EXE", help="Test the torch, and use the NCCL, of this interpreter."
)
@click.option(
    "--timeout",
    metavar="TIME",
    envvar="GPUDOCTOR_TIMEOUT",
    help="Answer within this time, whatever the driver does.  "
    "[default: 30s; full: 120s; stress: 120s more than its duration]",
)
@click.option(
    "--expect-gpus",
    type=int,
    metavar="N",
    envvar="GPUDOCTOR_EXPECT_GPUS",
    help="Fail with fewer GPUs than this.",
)
@click.option("--require-idle", is_flag=True, help="Fail if a GPU has a job on it.")
@click.option("--min-free", metavar="SIZE", help="Fail if a GPU has less free, as in 20G.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--lenient", is_flag=True, help="Exit 0 unless an error is confirmed.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="ID",
    envvar="GPUDOCTOR_IGNORE",
    help="Keep this fault out of the verdict. Repeatable.",
)
@output_options
def command(form: str, reports: tuple[str, ...], gpus: tuple[str, ...], **options: Any) -> int:
    """Test each GPU, and name the fault if there is one.

    Exits 0 if healthy or only degraded, 1 if unhealthy, 2 on wrong usage, and 3 if it could not
    tell.
    """
    request = build_request(gpus=gpus or None, **options)
    output = Output(form, reports)
    report = None
    try:
        with stress_bar(request.duration) as progress:
            report = run_check(request, output.prepare, progress)
        output.deliver(report)
    except Exception as error:
        # A hook must not drain a node for a full disk, or for a bug of ours.
        if not request.lenient or (report is None and isinstance(error, UsageError)):
            raise
        complain(error)
    return report.exit_code if report else 0
