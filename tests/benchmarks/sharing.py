"""Four ranks of a compact network on one GPU, against one rank."""

import subprocess
import tempfile

from tests.benchmarks.measure import Figure
from tests.support.driving import ROOT, clean_environment, wait_until
from tests.support.sharing import TORCHRUN, as_ranks, leftovers

JOB, STEPS = str(ROOT / "tests/gpu/compact_job.py"), "100"


def _speed(command):
    environment = clean_environment() | {"OMP_NUM_THREADS": "1"}  # as torchrun gives several ranks
    said = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    wait_until(lambda: not leftovers())
    return float(said.stdout.split()[-1])


def sharing(options):
    import torch

    with tempfile.TemporaryDirectory() as folder:
        one = _speed([*TORCHRUN, JOB, "nccl", STEPS, f"{folder}/one"])
        four = _speed(as_ranks(4, JOB, "nccl", STEPS, f"{folder}/four"))
        gloo = _speed(as_ranks(4, JOB, "gloo", STEPS, f"{folder}/gloo"))
        weights = {name: torch.load(f"{folder}/{name}") for name in ("one", "four", "gloo")}
    yield Figure("one rank of a compact network", one, "samples/s")
    yield Figure("four under run --ranks / one", four / one, "x", at_least=3)
    yield Figure("the same over gloo / one", gloo / one, "x")
    trained = (weights["gloo"]["after"] - weights["gloo"]["before"]).norm()
    off = {
        name: float(100 * (weights[name]["after"] - weights["gloo"]["after"]).norm() / trained)
        for name in ("four", "one")
    }
    yield Figure("its weights from gloo's, of their change in training", off["four"], "%", 0.5)
    yield Figure("one rank's, which has seen other samples", off["one"], "%", at_least=5)
