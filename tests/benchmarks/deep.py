"""NCCL, and the full and stress levels."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import WIPED, Figure, race
from tests.benchmarks.quick import CHECK, ONE_TENSOR
from tests.support.driving import Driver, clean_environment

BASELINES = [sys.executable, "-m", "tests.benchmarks.torch_baselines"]


def nccl(options):
    seconds = race(
        {"ours": [*CHECK, "--gpu", "0", "--nccl"], "torch": [*BASELINES, "barrier"]}, runs=3
    )
    yield Figure("check --nccl", seconds["ours"], "s")
    yield Figure("one-rank barrier with torch", seconds["torch"], "s")
    yield Figure(
        "torch barrier / check --nccl", seconds["torch"] / seconds["ours"], "x", at_least=2
    )


def full(options):
    runs = [Driver(clean_environment()).check("--level", "full", "--gpu", "0") for _ in range(3)]
    assert all(run.gpu()["checks"]["tensor"] == "passed" for run in runs), runs[0].report[
        "findings"
    ]
    ours = {
        name: statistics.median(run.gpu()["figures"][name] for run in runs)
        for name in runs[0].gpu()["figures"]
    }
    torch = json.loads(subprocess.check_output([*BASELINES, "rates"], env=clean_environment()))
    rated = runs[0].report["evidence"]["gpus"][0]["rated_bandwidth"]
    commands = {"full": [*CHECK, "--level", "full"], "torch": ONE_TENSOR}
    seconds = race(commands, runs=3, pause=WIPED)
    yield Figure("full check", seconds["full"], "s", at_most=10)
    yield Figure("... / one tensor with torch", seconds["full"] / seconds["torch"], "x", 1.1)
    yield Figure("March C- / rated bandwidth", 100 * ours["march_rate"] / rated, "%", at_least=75)
    for name, way in (("to_device_rate", "to"), ("from_device_rate", "from")):
        yield Figure(f"copy {way} the GPU", ours[name] / 1e9, "GB/s")
        yield Figure("... / torch's pinned copy", 100 * ours[name] / torch[name], "%", 110, 90)
    yield Figure("checked products", torch["checked"] / 1e12, "TFLOP/s")
    yield Figure("... / unchecked", 100 * torch["checked"] / torch["unchecked"], "%", at_least=85)


def bare(options):
    """As after a pip install without torch."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
        environment = clean_environment()
        environment["PYTHONPATH"] += f":{folder}"
        seconds = race({"full": [*CHECK, "--level", "full", "--gpu", "0"]}, 5, environment)
        run = Driver(environment).check("--level", "stress", "--gpu", "0", "--duration", "20s")
    checks = run.gpu()["checks"]
    assert (checks["stress"], checks["torch"]) == ("passed", "skipped"), checks
    # A card whose errors ECC corrects can still be timed.
    assert run.code == 0 and set(run.faults) <= {"memory-wear"}, run.report["findings"]
    figures = run.gpu()["figures"]
    yield Figure("full check without torch", seconds["full"], "s", at_most=3)
    share = 100 * figures["peak_power"] / figures["power_limit"]
    yield Figure("stress: power / limit", share, "%", at_least=95)
    for name, precision in (("tensor_rate", "bf16"), ("fp8_rate", "e4m3")):
        if name in figures:
            yield Figure(f"stress: verified {precision}", figures[name] / 1e12, "TFLOP/s")
        if name in figures and options.tensor:
            said = subprocess.check_output(
                [sys.executable, options.tensor, precision, "5"], text=True
            )
            other = float(re.search(r"([\d.]+) TFLOP/s", said)[1])
            yield Figure("... / the other load's", figures[name] / 1e10 / other, "%", at_least=90)
