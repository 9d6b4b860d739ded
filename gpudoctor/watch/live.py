"""The table that is redrawn on a terminal."""

import os
import sys
from contextlib import suppress

import click

from gpudoctor.report.watched import mib, per_cent
from gpudoctor.text.terminal import columns, escape_control
from gpudoctor.watch.sampler import Sampler


def live_table(sampler: Sampler) -> list[str]:
    rows = []
    for device in sampler.stats.devices:
        now, use = device.latest, device.use()
        held = sorted((now.held if now else {}).items(), key=lambda pair: -pair[1])
        users = ", ".join(f"{pid}: {mib(size)}" for pid, size in held)
        sizes = map(mib, (now.used if now else None, use.peak_bytes, use.total_bytes))
        rows.append(
            [device.target.label, *sizes, per_cent(now.utilisation if now else None), users]
        )
    headers = ["", "Now MiB", "Peak", "Of", "Load", "PID: MiB"]
    return [*columns(rows, headers), "Ctrl-C ends it, with a report."]


def redraw(lines: list[str], shown: int) -> int:
    with suppress(OSError):  # the terminal may have closed
        width, height = (size or 80 for size in os.get_terminal_size(sys.stderr.fileno()))
        lines = [escape_control(line)[: width - 1] for line in lines[: height - 1]]
        up = f"\x1b[{shown}A" if shown else ""
        click.echo(f"\r{up}\x1b[J" + "".join(f"{line}\n" for line in lines), nl=False, err=True)
    return len(lines)
