"""What `pick`, `run` and `gate` cost a job."""

import sys

from tests.benchmarks.measure import Figure, race
from tests.support.driving import COMMAND


def launch(options):
    commands = {
        "alone": ["true"],
        "check": [*COMMAND, "check"],
        "run": [*COMMAND, "run", "--", "true"],
        "run --count 1": [*COMMAND, "run", "--count", "1", "--", "true"],
        "pick": [*COMMAND, "pick", "--level", "passive"],
    }
    seconds = race(commands, runs=11)
    for name in ("run", "run --count 1"):
        yield Figure(f"{name} adds", seconds[name] - seconds["alone"], "s", at_most=1.2)
    yield Figure("run --count 1 / check", seconds["run --count 1"] / seconds["check"], "x", 1.15)
    yield Figure("pick --level passive", seconds["pick"], "s", at_most=0.45)


def gate(options):
    programs = {
        "alone": "import torch",
        "gated": "import gpudoctor\nwith gpudoctor.gate(): import torch",
    }
    seconds = race({name: [sys.executable, "-c", text] for name, text in programs.items()}, runs=7)
    yield Figure("import torch", seconds["alone"], "s")
    yield Figure("gate() around it adds", seconds["gated"] - seconds["alone"], "s", at_most=0.15)
