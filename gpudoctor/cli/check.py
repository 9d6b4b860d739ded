"""gpudoctor check"""

from typing import Any, get_args

import click

from gpudoctor.api import build_request, run_check
from gpudoctor.cli.output import Output, output_options
from gpudoctor.model.request import Level


@click.command("check")
@click.option(
    "--level",
    type=click.Choice(get_args(Level), case_sensitive=False),
    default="quick",
    envvar="GPUDOCTOR_LEVEL",
    help="passive only looks. quick, the default, also tests every idle GPU.",
)
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="LIST",
    help="Only these GPUs: nvidia-smi's numbers, UUIDs or MIG ids.",
)
@click.option("--include-busy", is_flag=True, help="Give busy GPUs a small test too.")
@click.option(
    "--timeout",
    metavar="TIME",
    envvar="GPUDOCTOR_TIMEOUT",
    help="Answer within this time, whatever the driver does.  [default: 30s]",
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
    report = run_check(request, meanwhile=output.prepare)
    output.deliver(report)
    return report.exit_code
