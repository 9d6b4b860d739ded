"""gpudoctor history"""

import os
from typing import TYPE_CHECKING

import click

from gpudoctor.cli import options
from gpudoctor.cli.output import emit
from gpudoctor.history.record_file import RecordFile
from gpudoctor.history.standing import merged, read_records
from gpudoctor.model.errors import UsageError
from gpudoctor.model.history import KnownGpu
from gpudoctor.report.episodes import Kept, history_json, render_history
from gpudoctor.settings.policy import find_policy
from gpudoctor.settings.request import history_file
from gpudoctor.system.state import NODE_HISTORY, record_files
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import count_text, list_text

if TYPE_CHECKING:
    from gpudoctor.history.store import Store

_PATIENCE = 10.0


@click.command("history")
@options.history
@options.policy
@click.option(
    "--clear",
    metavar="GPU",
    help="After a repair, forget this GPU's failed tests and stop counting its episodes: its "
    "number, UUID, serial or address.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="table, the default, is for people.",
)
def command(history: str | None, policy: str | None, clear: str | None, form: str) -> int:
    """Show the hardware errors that earlier checks saw on each GPU."""
    path = history_file(history, None if history else find_policy(policy))
    if history is None and path is None and os.path.exists(NODE_HISTORY):
        path = NODE_HISTORY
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
    files = read_records(record_files(path))
    try:
        with opened(path, _PATIENCE, writing=clear is not None) as store:
            cleared = None if clear is None else _clear(store, files, clear)
            kept = Kept(store.gpus(), store.episodes(), merged(files))
    except Unusable as error:
        raise UsageError(f"{path}: {error}") from None
    emit(history_json(kept) if form == "json" else cleared or render_history(kept))
    if problem := next((file.problem for file in files if file.problem), None):
        raise UsageError(problem)
    return 0


def _clear(store: "Store", files: list[RecordFile], name: str) -> str:
    gpu = _named(store.gpus(), name.strip())
    episodes = store.episodes(gpu.uuid)
    counts = [count_text(sum(one.counts for one in episodes), "episode")]
    for episode in episodes:
        episode.cleared = True
        store.put_episode(episode)
    if failed := sum(len(one.failed) for one in merged(files) if one.uuid == gpu.uuid):
        counts.append(count_text(failed, "failed test"))
        for file in files:
            file.update(lambda records: [one for one in records if one.uuid != gpu.uuid])
    return escape_control(f"Cleared {list_text(counts)} of {gpu.uuid}.") + "\n"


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
