"""gpudoctor history"""

import os
from typing import TYPE_CHECKING

import click

from gpudoctor.cli import options
from gpudoctor.cli.output import emit
from gpudoctor.model.errors import UsageError
from gpudoctor.model.history import KnownGpu
from gpudoctor.report.episodes import render_history
from gpudoctor.settings.policy import find_policy
from gpudoctor.settings.request import history_file
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import count_text

if TYPE_CHECKING:
    from gpudoctor.history.store import Store

_PATIENCE = 10.0


@click.command("history")
@options.history
@options.policy
@click.option(
    "--clear",
    metavar="GPU",
    help="After a repair, stop counting this GPU's episodes: its number, UUID, serial or address.",
)
def command(history: str | None, policy: str | None, clear: str | None) -> int:
    """Show the hardware errors that earlier checks saw on each GPU."""
    path = history_file(history, None if history else find_policy(policy))
    if path is None:
        raise UsageError("name the file with --history, or under [history] in the policy")
    if not os.path.exists(path):
        raise UsageError(
            f"{path}: there is no such file; `gpudoctor check --history FILE` makes it"
        )
    try:
        from gpudoctor.history.store import Unusable, opened
    except ImportError:
        raise UsageError("this Python has no sqlite3, which a history needs") from None
    try:
        with opened(path, _PATIENCE, writing=clear is not None) as store:
            text = (
                render_history(store.gpus(), store.episodes())
                if clear is None
                else _clear(store, clear)
            )
    except Unusable as error:
        raise UsageError(f"{path}: {error}") from None
    emit(text)
    return 0


def _clear(store: "Store", name: str) -> str:
    gpu = _named(store.gpus(), name.strip())
    episodes = store.episodes(gpu.uuid)
    count = sum(one.counts for one in episodes)
    for episode in episodes:
        episode.cleared = True
        store.put_episode(episode)
    return escape_control(f"Cleared {count_text(count, 'episode')} of {gpu.uuid}.") + "\n"


def _named(gpus: list[KnownGpu], name: str) -> KnownGpu:
    """A number or an address is this host's, unless the file knows only one host."""
    hosts = {gpu.host for gpu in gpus}
    here = os.uname().nodename if len(hosts) > 1 else next(iter(hosts), "")
    found = [
        gpu
        for gpu in gpus
        if name == gpu.serial
        or (name.upper().startswith("GPU-") and gpu.uuid.lower().startswith(name.lower()))
        or (gpu.host == here and gpu.pci and name.lower() in (str(gpu.index), gpu.pci))
    ]
    if len(found) != 1:
        how_many = "several GPUs" if found else "no GPU"
        raise UsageError(
            f"--clear: {name!r} names {how_many} in it; `gpudoctor history` lists them"
        )
    return found[0]
