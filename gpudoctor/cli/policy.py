"""gpudoctor policy"""

import click

from gpudoctor.checker import run_check
from gpudoctor.cli import options
from gpudoctor.cli.output import emit, tell
from gpudoctor.cli.progress import stress_bar
from gpudoctor.model.request import Level
from gpudoctor.report.formats.table import render_table
from gpudoctor.settings.learned_policy import as_policy, is_a_model
from gpudoctor.settings.request import build_request


@click.command("policy")
@options.level
@options.timeout
def command(level: Level, timeout: str | None) -> int:
    """Print a policy that describes this node. From --level full on, it has floors for the speeds.

    Exits 1 if the node is not fit to learn from, and 3 if it could not tell.
    """
    request = build_request(level=level, timeout=timeout, policy="")
    with stress_bar(request.duration) as progress:
        report = run_check(request, progress=progress)
    if not is_a_model(report):
        tell(render_table(report), "No policy is learned from a node that has not passed.")
        return report.exit_code or 1
    emit(as_policy(report))
    return 0
