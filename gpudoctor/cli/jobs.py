"""gpudoctor jobs"""

from dataclasses import replace
from typing import Any

import click

from gpudoctor.checker import run_check
from gpudoctor.cli import options
from gpudoctor.cli.output import Output, output_options
from gpudoctor.model.errors import UsageError
from gpudoctor.settings.quantities import parse_duration
from gpudoctor.settings.request import DEFAULT_TIMEOUT, build_request


@click.command("jobs")
@options.gpus
@click.option(
    "--duration",
    metavar="TIME",
    help="Look for this long. By default a moment, and 3s if a job seems stuck.",
)
@click.option(
    "--timeout",
    metavar="TIME",
    help="The time that it may take in all.  [default: 30s more than --duration]",
)
@output_options
def command(gpus: list[str] | None, duration: str | None, timeout: str | None, **shown: Any) -> int:
    """Show who holds the GPUs, and why a job is stuck. It changes nothing, and makes no context.

    Exits 0 if nothing is wrong or there are only warnings, 1 on an error such as a hung job, 2 on
    wrong usage, and 3 if it could not tell.
    """
    seconds = None if duration is None else parse_duration(duration, "--duration")
    limit = DEFAULT_TIMEOUT + (seconds or 0) if timeout is None else timeout
    request = build_request(level="passive", gpus=gpus, timeout=limit, policy="")
    if seconds and request.timeout <= seconds:
        raise UsageError(
            f"--timeout ({request.timeout:g} s) must be longer than --duration ({seconds:g} s)"
        )
    output = Output(**shown, lazily=True)
    report = run_check(replace(request, jobs=True, look_for=seconds), output.prepare)
    output.deliver(report)
    return report.exit_code
