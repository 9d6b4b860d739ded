"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from gpudoctor.model.request import Level

F = TypeVar("F", bound=Callable[..., Any])


def bundle(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def fault_ids(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from gpudoctor.diagnosis.subjects import RULES

    return [fault for fault in RULES if fault.startswith(typed)]


FILE = click.Path(readable=False, allow_dash=True)  # for the shell's completion; it checks nothing
gpus = click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="LIST",
    callback=lambda _context, _option, given: given or None,
    help="Only these GPUs: nvidia-smi's numbers, UUIDs or MIG ids.",
)
policy = click.option(
    "--policy",
    metavar="FILE",
    type=FILE,
    help="What the site expects of this node, or '' for nothing.  "
    "[default: $GPUDOCTOR_POLICY, or else /etc/gpudoctor/policy.toml]",
)
history = click.option(
    "--history",
    metavar="FILE",
    type=FILE,
    help="The file that keeps hardware findings and counters from check to check, or '' for none.  "
    "[default: the policy's]",
)
level = click.option(
    "--level",
    type=click.Choice(get_args(Level), case_sensitive=False),
    default="quick",
    envvar="GPUDOCTOR_LEVEL",
    help="passive only looks. quick, the default, tests idle GPUs. full adds March C-, "
    "bandwidths, peer copies and tensor cores. stress then keeps the load on.",
)
timeout = click.option(
    "--timeout",
    metavar="TIME",
    envvar="GPUDOCTOR_TIMEOUT",
    help="The time that a check may take, whatever the driver does.  "
    "[default: 30s; full, or with --python: 120s; stress: 120s more than its duration]",
)
min_free = click.option("--min-free", metavar="SIZE", help="Each GPU needs this free, as in 20G.")
ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="ID",
    envvar="GPUDOCTOR_IGNORE",
    shell_complete=fault_ids,
    help="Keep this fault out of the verdict. Repeatable.",
)
gate = bundle(
    click.option(
        "--expect-gpus",
        type=int,
        metavar="N",
        envvar="GPUDOCTOR_EXPECT_GPUS",
        help="Fail with fewer GPUs than this.",
    ),
    click.option("--require-idle", is_flag=True, help="Fail if a GPU has a job on it."),
    min_free,
    click.option("--strict", is_flag=True, help="Fail on warnings too."),
    click.option("--lenient", is_flag=True, help="Fail only on a confirmed error."),
    ignore,
    policy,
    history,
)
choice = bundle(
    click.option("--allow-shared", is_flag=True, help="Take busy GPUs too, the least busy first."),
    click.option("--mig", is_flag=True, help="Allow several MIG instances."),
    click.option("--wait", metavar="TIME", help="Queue for this long, as in 10m."),
    click.option(
        "--trial",
        metavar="COMMAND",
        help="Keep only GPUs on which this shell command succeeds, within --timeout or else 60s.",
    ),
)
