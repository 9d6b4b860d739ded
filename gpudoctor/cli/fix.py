"""gpudoctor fix"""

import select
import sys
from collections.abc import Callable
from typing import Any

import click

from gpudoctor.cli.options import bundle
from gpudoctor.cli.output import emit, tell
from gpudoctor.model.errors import UsageError
from gpudoctor.model.host import Holder
from gpudoctor.remediation.flow import Fix
from gpudoctor.remediation.repair import Consent, Repair
from gpudoctor.remediation.repairs import REPAIRS
from gpudoctor.settings.quantities import parse_devices, parse_duration, parse_list
from gpudoctor.settings.request import DEFAULT_TIMEOUT
from gpudoctor.text.terminal import escape_control, wrap


class _Console:
    def __init__(self) -> None:
        self.is_terminal = bool(sys.stdin and sys.stdin.isatty())

    tell = staticmethod(tell)  # a closed terminal must not stop a repair half way

    def result(self, *lines: str) -> None:
        emit("".join(f"{line}\n" for line in lines))

    def agrees(self) -> bool:
        return self._says_yes("Go ahead?")

    def confirms(self, holder: Holder) -> bool:
        self.tell(*wrap(f"{holder.whereabouts} may be someone's job, and its work would be lost."))
        answer = self._ask("To end it, type its name: ")
        return bool(answer) and answer == escape_control(holder.name).strip()

    def lets_stop(self, service: str) -> bool:
        return self._says_yes(f"Stop {escape_control(service)}, and start it again afterwards?")

    def _says_yes(self, question: str) -> bool:
        return self._ask(f"{question} [y/N] ").lower() in ("y", "yes")

    def _ask(self, prompt: str) -> str:
        try:
            click.echo(prompt, nl=False, err=True)
            while not select.select([sys.stdin], [], [], 0.2)[0]:
                pass  # a Ctrl-C that comes just as a read begins would not end it
            return sys.stdin.readline().strip()
        except (KeyboardInterrupt, UnicodeDecodeError):
            self.tell("")
            return ""


_OFFERED = [repair for repair in REPAIRS.values() if repair.help]


def _option(repair: Repair) -> Callable[[Any], Any]:
    if repair.takes_gpus:
        return click.option(f"--{repair.name}", metavar="N", multiple=True, help=repair.help)
    return click.option(f"--{repair.name}", is_flag=True, help=repair.help)


@click.command("fix")
@bundle(*map(_option, _OFFERED))
@click.option(
    "--stop-holders",
    is_flag=True,
    help="Stop and restart services that are in the way, without asking about each.",
)
@click.option(
    "--stop", metavar="PID", multiple=True, help="End this holder if it is in the way. Repeatable."
)
@click.option(
    "--dry-run", is_flag=True, help="Print the plan as a shell script, and change nothing."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask. This alone ends nobody's job.")
@click.option(
    "--timeout",
    metavar="TIME",
    envvar="GPUDOCTOR_TIMEOUT",
    help="The limit for each check, before and after.  [default: 30s]",
)
def command(
    stop_holders: bool,
    stop: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    timeout: str | None,
    **given: Any,
) -> int:
    """Repair a fault without a reboot, with your consent. Then prove that it worked.

    Without a flag it plans the smallest repair for what a check finds. Exits 0 if repaired or
    there is nothing to do, 1 if refused, declined, failed or still faulty, and 3 if done but not
    verified.
    """
    pids = parse_list(stop)
    if wrong := [pid for pid in pids if not (pid.isascii() and pid.isdecimal() and len(pid) < 10)]:
        raise UsageError(f"--stop: {wrong[0]!r} is not a PID")
    asked = {}
    for repair in _OFFERED:
        if value := given[repair.name.replace("-", "_")]:
            asked[repair.name] = (
                parse_devices(value, f"--{repair.name}") if repair.takes_gpus else []
            )
    if "undo" in asked and len(asked) > 1:
        raise UsageError("--undo goes with no other repair")
    return Fix(
        asked=asked,
        consent=Consent(stop_holders, frozenset(map(int, pids))),
        dry_run=dry_run,
        yes=yes,
        timeout=DEFAULT_TIMEOUT if timeout is None else parse_duration(timeout, "--timeout"),
        console=_Console(),
    ).run()
