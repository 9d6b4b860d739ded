"""The subcommands, and the exit code for each way that one can fail."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from gpudoctor.cli.help import GROUPS, epilog
from gpudoctor.cli.output import complain
from gpudoctor.model.errors import NOT_STARTED, CannotRunError, UsageError
from gpudoctor.version import __version__

_COMMANDS = [name for names in GROUPS.values() for name in names]
_USAGE, _UNKNOWN = 2, 3


def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"gpudoctor.cli.{name}").command
    command.epilog = epilog(name)
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{name:7}", _load(name).get_short_help_str(sys.maxsize)) for name in names]
                )

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and args[0][:1] != "-" and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0].lower(), _COMMANDS, n=1, cutoff=0.5)
            hint = f"did you mean {close[0]}?" if close else "`gpudoctor --help` lists them"
            raise UsageError(f"{args[0]!r} is not a command; {hint}")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_LazyGroup, epilog=epilog(""), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="gpudoctor")
def group() -> None:
    """Prove that each NVIDIA GPU works, name the fault when it does not, and repair it.

    Start with `gpudoctor check`. It takes a second, and changes nothing.
    """
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def run() -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = _dispatch()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    return status


def _dispatch() -> int:
    # These pass on their command's exit code, so their own failures need one of their own.
    wraps_a_command = sys.argv[1:2] in (["run"], ["watch"])
    try:
        return int(group.main(prog_name="gpudoctor", standalone_mode=False) or 0)
    except click.ClickException as error:
        if len(sys.argv) > 1:
            complain(UsageError(" ".join(error.format_message().split())))
        else:
            error.show()
        status = _USAGE
    except click.Abort:
        raise KeyboardInterrupt from None
    except CannotRunError as error:
        complain(error)
        return error.status
    except Exception as error:
        complain(error)
        status = _USAGE if isinstance(error, UsageError) else _UNKNOWN
    if sys.argv[1:2] == ["hook"] and "SLURMD_NODENAME" in os.environ:
        return 0  # Slurm would drain the node for a mistake of ours or the site's
    return NOT_STARTED if wraps_a_command else status
