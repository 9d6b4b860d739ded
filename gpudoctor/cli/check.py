"""gpudoctor check"""

from typing import Any

import click

from gpudoctor.checker import run_check
from gpudoctor.cli import options
from gpudoctor.cli.output import Output, complain, output_options
from gpudoctor.cli.progress import stress_bar
from gpudoctor.model.errors import UsageError
from gpudoctor.settings.request import build_request


@click.command("check")
@options.level
@click.option("--duration", metavar="TIME", help="How long the stress level loads.  [default: 60s]")
@options.gpus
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
    "--python",
    metavar="EXE",
    type=options.FILE,
    help="Test the frameworks, and use the NCCL, of this interpreter.",
)
@click.option("--media", is_flag=True, help="Load the driver's video, EGL and Vulkan libraries.")
@click.option(
    "--distributed",
    is_flag=True,
    help="As one rank of a job that torchrun or srun starts: check its GPU, then meet the others.",
)
@options.timeout
@options.gate
@output_options
def command(form: str, reports: list[str], redact: bool, distributed: bool, **given: Any) -> int:
    """Test each GPU, and name the fault if there is one.

    Exits 0 if healthy or only degraded, 1 if unhealthy, 2 on wrong usage, and 3 if it could not
    tell or could test no GPU.
    """
    request = build_request(**given)
    if distributed:
        from gpudoctor.cli.distributed import take_part

        return take_part(request, given["timeout"] is not None, form, reports, redact)
    output = Output(form, reports, redact, lazily=True)
    output.spare_the_files_of(request)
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
