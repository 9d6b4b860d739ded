"""gpudoctor fix"""

import sys
from contextlib import suppress

import click

from gpudoctor.cli.output import emit
from gpudoctor.model.errors import UsageError
from gpudoctor.model.host import Holder
from gpudoctor.options.quantities import parse_devices, parse_duration, parse_list
from gpudoctor.options.request import DEFAULT_TIMEOUT
from gpudoctor.remediation.flow import Fix
from gpudoctor.remediation.plan import FixOptions
from gpudoctor.text.terminal import escape_control, wrap


class _Console:
    def __init__(self) -> None:
        self.is_terminal = bool(sys.stdin and sys.stdin.isatty())

    def tell(self, *lines: str) -> None:
        with suppress(OSError):  # a closed terminal must not stop a repair half way
            click.echo("".join(f"{line}\n" for line in lines), nl=False, err=True)

    def result(self, *lines: str) -> None:
        emit("".join(f"{line}\n" for line in lines))

    def agrees(self) -> bool:
        return self._ask("Go ahead? [y/N] ").lower() in ("y", "yes")

    def confirms(self, holder: Holder) -> bool:
        self.tell(*wrap(f"{holder.whereabouts} may be someone's job, and its work would be lost."))
        answer = self._ask("To end it, type its name: ")
        return bool(answer) and answer == escape_control(holder.name).strip()

    def _ask(self, prompt: str) -> str:
        try:
            click.echo(prompt, nl=False, err=True)
            return sys.stdin.readline().strip()
        except (KeyboardInterrupt, UnicodeDecodeError):
            self.tell("")
            return ""


@click.command("fix")
@click.option("--reset-uvm", is_flag=True, help="Reload the nvidia_uvm module.")
@click.option("--kill-ghosts", is_flag=True, help="End what holds a dead process's GPU memory.")
@click.option(
    "--reset-gpu",
    metavar="N",
    multiple=True,
    help="Reset this idle GPU: nvidia-smi's number, or a UUID.",
)
@click.option(
    "--survive-sleep", is_flag=True, help="Set the driver up to keep CUDA working after sleep."
)
@click.option(
    "--stop-holders",
    is_flag=True,
    help="Stop and restart services that are in the way, and ask about each other holder.",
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
    reset_gpu: tuple[str, ...],
    stop: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    timeout: str | None,
    **flags: bool,
) -> int:
    """Repair a fault without a reboot, with your consent. Then prove that it worked.

    Without a flag it plans the smallest repair for what a check finds. Exits 0 if repaired or
    there is nothing to do, 1 if refused, declined, failed or still faulty, and 3 if done but not
    verified.
    """
    pids = parse_list(stop)
    if wrong := [pid for pid in pids if not (pid.isascii() and pid.isdecimal() and len(pid) < 10)]:
        raise UsageError(f"--stop: {wrong[0]!r} is not a PID")
    return Fix(
        options=FixOptions(reset_gpus=(), stop=frozenset(map(int, pids)), **flags),
        reset_names=parse_devices(reset_gpu, "--reset-gpu") if reset_gpu else [],
        dry_run=dry_run,
        yes=yes,
        timeout=DEFAULT_TIMEOUT if timeout is None else parse_duration(timeout, "--timeout"),
        console=_Console(),
    ).run()
