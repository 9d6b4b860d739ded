"""Timing whole processes side by side."""

import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.driving import clean_environment

# The driver wipes freed memory for that long, and whoever allocates next would wait for it.
WIPED = 0.35


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self):
        return self.value > (self.at_most or self.value) or self.value < (
            self.at_least or self.value
        )

    def row(self):
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = ", ".join(f"{sign} {bound}" for sign, bound in bounds.items() if bound)
        verdict = ("MISSED" if self.missed else "met") if target else ""
        return [self.name, f"{self.value:,.2f} {self.unit}", target, verdict]


def race(commands, runs, environment=None, pause=0):
    """Median seconds for each command. They take turns, after one unmeasured run each."""
    times = defaultdict(list)
    for _ in range(runs + 1):
        for name, command in commands.items():
            time.sleep(pause)
            began = time.perf_counter()
            done = subprocess.run(
                command, env=environment or clean_environment(), capture_output=True
            )
            times[name].append(time.perf_counter() - began)
            assert done.returncode == 0, (name, done.stdout, done.stderr)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def peak_megabytes(command):
    """The process's own peak. Its rusage would count its workers' too."""
    peak = 0
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.001)
    return peak * 1024 / 1e6
