"""gpudoctor fleet"""

import io
import os
import shlex
import sys
from typing import Any, TextIO

import click

from gpudoctor.cli import check, options
from gpudoctor.cli.output import Output, output_options
from gpudoctor.fleet.merge import merge
from gpudoctor.fleet.saved import merge_files, report_files
from gpudoctor.model.errors import UsageError
from gpudoctor.model.fleet import Node
from gpudoctor.model.request import Request
from gpudoctor.settings.quantities import parse_duration
from gpudoctor.settings.request import build_request
from gpudoctor.system.extras import require_extra
from gpudoctor.system.own_command import OWN_COMMAND

_TO_CONNECT = 15.0  # seconds, beyond the check's own


class _SplitAtDashes(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["check_options"] = args[end + 1 :]
        return rest


@click.command("fleet", cls=_SplitAtDashes)
@click.option("--hosts", metavar="NODESET", help="Check these over ssh, as in 'gpu[001-256]'.")
@click.option("--slurm", is_flag=True, help="Check the nodes of the current allocation, with srun.")
@click.option(
    "--remote-command",
    metavar="CMD",
    help="How to run gpudoctor there, as in /opt/gpudoctor/bin/gpudoctor. It is shell text.",
)
@click.option("--ssh-options", metavar="TEXT", help="For ssh, as in '-l root'.")
@click.option(
    "--timeout",
    metavar="TIME",
    help="How long a node may take.  [default: 15s more than its check]",
)
@output_options
@click.argument("files", metavar="[REPORT]... [-- CHECK OPTIONS]", nargs=-1, type=options.FILE)
def command(
    hosts: str | None,
    slurm: bool,
    remote_command: str | None,
    ssh_options: str | None,
    timeout: str | None,
    files: tuple[str, ...],
    check_options: list[str],
    **shown: Any,
) -> int:
    """Check many nodes, or merge their saved reports, into one report.

    Exits as check does, by the worst node. One that gives no report is unknown.
    """
    if (hosts is not None) + slurm + bool(files) != 1:
        raise UsageError("give one of --hosts NODESET, --slurm, or saved reports")
    output, request = Output(**shown), _request(check_options)
    output.spare_the_files_of(request)
    if files:
        if remote_command or ssh_options or set(check_options) - {"--strict", "--lenient"}:
            raise UsageError(
                "saved reports are merged as they are, so only --strict and --lenient apply"
            )
        found = report_files(files)
        output.spare("one of the reports to be merged", *found)
        with click.progressbar(found, label="Reading", file=_screen(len(found) > 500)) as bar:
            report = merge_files(bar)
    else:
        seconds = parse_duration(timeout, "--timeout") if timeout else request.timeout + _TO_CONNECT
        # srun keeps the environment, and a cluster's nodes usually share their files.
        default = shlex.join(OWN_COMMAND) if slurm else "gpudoctor"
        arguments = shlex.join(["check", *check_options, "--format", "json"])
        report = merge(
            _ask(hosts, f"{remote_command or default} {arguments}", seconds, ssh_options)
        )
    output.deliver(report)
    return report.exit_code(request)


def _request(check_options: list[str]) -> Request:
    """A mistake is caught here once, and not on every node."""
    context = check.command.make_context("check", list(check_options))
    given = context.params
    if given["distributed"] or given["form"] != "table":
        raise UsageError("--distributed and --format cannot be passed on to the nodes")
    if given["redact"]:
        raise UsageError("--redact is fleet's own option: put it before the --")
    # The interpreter is the node's.
    for name in ("distributed", "form", "reports", "redact", "python"):
        del given[name]
    if not os.path.exists(given["policy"] or ""):  # it may lie only on the nodes
        given["policy"] = ""
    return build_request(**given)


def _screen(wanted: bool = True) -> TextIO:
    return sys.stderr if wanted and sys.stderr.isatty() else io.StringIO()


def _ask(hosts: str | None, text: str, seconds: float, ssh_options: str | None) -> list[Node]:
    require_extra("ClusterShell", "fleet", "reaching other nodes")
    from gpudoctor.fleet import remote

    names = remote.allocation() if hosts is None else remote.node_set(hosts)
    with click.progressbar(
        length=len(names), label="Checking", show_pos=True, file=_screen()
    ) as bar:
        return remote.ask(names, text, seconds, hosts is None, ssh_options, lambda: bar.update(1))
