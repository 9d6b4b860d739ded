"""`fleet` on many saved reports, and on many hosts beside clush. Neither needs a GPU."""

import json
import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import Figure, peak_megabytes, race
from tests.support.driving import COMMAND
from tests.support.machine import Machine
from tests.system.cluster.bed import Bed

FLEET = [*COMMAND, "fleet"]


def merging(options):
    with tempfile.TemporaryDirectory() as name:
        folder, machine = Path(name), Machine(Path(name, "machine"))
        machine.gpus(8)
        healthy = machine.check().report
        machine.set(3, rows_pending=1)
        texts = [
            json.dumps(one | {"host": "HOST"}, indent=2)
            for one in (healthy, machine.check().report)
        ]
        for count in (1000, 10_000):
            (folder / str(count)).mkdir()
            for n in range(count):
                (folder / f"{count}/{n}.json").write_text(
                    texts[n % 50 == 0].replace("HOST", f"gpu{n:05}")
                )
        seconds = race({count: [*FLEET, folder / str(count)] for count in (1000, 10_000)}, runs=1)
        yield Figure("merging 10,000 reports", seconds[10_000], "s", at_most=30)
        yield Figure("... / 1,000", seconds[10_000] / seconds[1000], "x", at_most=12)
        yield Figure(
            "... peak memory", peak_megabytes([*FLEET, folder / "10000"]), "MB", at_most=500
        )


def hosts(options):
    """Each host prints a saved report, so that the work compared is fleet's own. It needs root."""
    os.environ["PATH"] += ":/usr/sbin"
    with tempfile.TemporaryDirectory() as name:
        bed, nodes = Bed(Path(name)), "127.0.0.[1-64]"
        try:
            machine, ssh = Machine(Path(name, "machine")), bed.start_sshd({})
            machine.gpus(8)
            (saved := Path(name, "report")).write_text(machine.check().out)
            remote, clush = f"cat {saved}; :", Path(sys.executable).with_name("clush")
            commands = {
                "fleet": [
                    *FLEET,
                    "--hosts",
                    nodes,
                    "--ssh-options",
                    ssh,
                    "--remote-command",
                    remote,
                ],
                "clush": [clush, "-S", "-n", "-N", "-w", nodes, "-o", ssh, remote],
            }
            seconds = race({name: [*bed.prefix, *one] for name, one in commands.items()}, runs=2)
        finally:
            bed.close()
    yield Figure("fleet on 64 hosts", seconds["fleet"], "s")
    yield Figure("... / clush", seconds["fleet"] / seconds["clush"], "x", at_most=1.5)
