"""What the node's parts and the history add to a check, on a fake server. Neither needs a GPU."""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from gpudoctor.checker import add_history
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.report.load import parse_report
from gpudoctor.system.clock import time_text
from tests.benchmarks.measure import Figure
from tests.support.machine import Machine
from tests.support.node import Node

RUNS, EVERY, YEAR = 40, 300, 365 * 86400


def server(folder):
    """8 GPUs and 12 adapters, each with a counter that has to be read twice."""
    node = Node(Machine(folder), gpus=8)
    for number in range(4):
        node.storage(f"storage{number}", bus=0x70 + number)
    for name in node.devices:
        node.count(name, port_rcv_errors=14)
    return node


def node(options):
    with tempfile.TemporaryDirectory() as name:
        bare, full = Machine(Path(name, "bare")), server(Path(name, "full")).machine
        bare.gpus(8)
        history = ("--history", Path(name, "history.db"))
        runs = {"bare": (bare, ()), "full": (full, ()), "history": (full, history)}
        times = {kind: [] for kind in runs}
        for _ in range(RUNS):
            for kind, (machine, more) in runs.items():
                times[kind].append(1000 * machine.run("check", "--level=passive", *more).seconds)
    bare, full, kept = map(statistics.median, times.values())
    yield Figure("passive check of 8 fake GPUs", bare, "ms")
    yield Figure("... 12 adapters and their switches add", full - bare, "ms", at_most=20)
    yield Figure("... a history adds", kept - full, "ms", at_most=30)


def year(options):
    """With a reboot each day, a GPU that fails each third, and a port that is always slow."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        node, file = server(Path(name, "machine")), Path(name, "history.db")
        node.port("mlx5_0", rate=200)
        well = parse_report(node.machine.check("--level=passive").out)
        node.machine.set(3, ecc_uncorrected=1)
        ill = parse_report(node.machine.check("--level=passive").out)
        for moment in range(0, YEAR, EVERY):
            day, uptime = divmod(moment, 86400)
            model = ill if day % 3 == 0 and uptime > 80000 else well
            host = replace(model.host, boot=str(day))
            evidence = replace(model, time=time_text(1.8e9 + moment), began=uptime, host=host)
            began = time.monotonic()
            add_history(evidence, str(file))
        last = time.monotonic() - began
        assert diagnose(evidence).findings[0].id == "repeat-offender"
        yield Figure("history after a year", file.stat().st_size / 1e6, "MB", at_most=20)
        yield Figure("... its last update, in memory", 1000 * last, "ms", at_most=30)
