"""The passive and quick levels."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import WIPED, Figure, peak_megabytes, race
from tests.support.driving import COMMAND, Driver, clean_environment
from tests.support.machine import Machine

CHECK = [*COMMAND, "check", "--require-idle"]
ONE_TENSOR = [sys.executable, "-c", "import torch; torch.randn(2, 3).to('cuda')"]


def quick(options):
    floors = {"floor": [sys.executable, str(Path(__file__).with_name("floor.py"))]}
    if options.floor:
        floors["other floor"] = [sys.executable, *options.floor.split()]
    commands = {
        **floors,
        "quick": CHECK,
        "no compile cache": ["env", "CUDA_CACHE_DISABLE=1", *CHECK],
    }
    seconds = race(commands, runs=11, pause=WIPED)
    passive = {"passive": [*CHECK, "--level", "passive"], "nvidia-smi": ["nvidia-smi"]}
    seconds |= race(passive, runs=15) | race({"torch": ONE_TENSOR}, runs=3)
    yield Figure("quick check", seconds["quick"], "s")
    for name in floors:
        yield Figure(name, seconds[name], "s")
        yield Figure(f"quick check / {name}", seconds["quick"] / seconds[name], "x", at_most=1.1)
        yield Figure(
            "... with no compile cache", seconds["no compile cache"] / seconds[name], "x", 1.25
        )
    yield Figure("one tensor with torch", seconds["torch"], "s")
    yield Figure("torch / quick check", seconds["torch"] / seconds["quick"], "x")
    yield Figure("passive check", seconds["passive"], "s", at_most=0.45)
    yield Figure("... / nvidia-smi", seconds["passive"] / seconds["nvidia-smi"], "x", at_most=2.0)
    yield Figure("parent's peak memory", peak_megabytes(CHECK), "MB", at_most=60)
    gpus = [Driver(clean_environment()).check().report["evidence"]["gpus"][0] for _ in range(5)]
    memory = gpus[0]["test"]["memory"]
    yield Figure("memory verified", memory["verified"] / 2**30, "GiB")
    yield Figure("verified / free", 100 * memory["verified"] / memory["free"], "%", at_least=98)
    for way in ("write", "read"):
        rate = statistics.median(gpu["test"]["memory"][f"{way}_rate"] for gpu in gpus)
        share = 100 * rate / gpus[0]["rated_bandwidth"]
        yield Figure(f"sweep {way} / rated bandwidth", share, "%", at_least=90)


def scaling(options):
    """Fake GPUs that each take 0.4 s: this measures only how well they overlap."""
    seconds = {}
    for count in (1, 8):
        with tempfile.TemporaryDirectory() as folder:
            machine = Machine(Path(folder))
            machine.gpus(count)
            machine.set(delay_cuDevicePrimaryCtxRetain=200, delay_cuCtxSynchronize=33)
            seconds |= race({count: [*CHECK, "--no-nccl"]}, runs=5, environment=machine.env)
    yield Figure("8 fake GPUs / 1 fake GPU", seconds[8] / seconds[1], "x", at_most=1.5)
