"""`check --python` beside each framework alone, as a whole process with the same operation."""

import sys
from importlib.util import find_spec

from tests.benchmarks.measure import Figure, race
from tests.benchmarks.quick import CHECK
from tests.support.driving import clean_environment

_TORCH = """
import torch
values = torch.randn(2, 16, 16, 64).cuda().half()
torch.nn.functional.conv2d(values, values[:, :, :3, :3].contiguous())
queries = values @ values[0, 0].T @ values[0, 1]
torch.nn.functional.scaled_dot_product_attention(queries, values, values).cpu()
"""
_ANOTHER = """
from gpudoctor.probes.software.{0} import {1}
assert {1}[{2!r}].deviation() < 0.05
"""


def frameworks(options):
    alone = {
        "torch": _TORCH,
        "jax": _ANOTHER.format("frameworks", "FRAMEWORKS", "jax"),
        "cupy": _ANOTHER.format("frameworks", "FRAMEWORKS", "cupy"),
        "triton": _ANOTHER.format("extensions", "EXTENSIONS", "triton"),
    }
    commands = {name: [sys.executable, "-c", alone[name]] for name in alone if find_spec(name)}
    ours = [*CHECK, "--gpu", "0", "--python", sys.executable]
    like_ours = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "CUPY_CACHE_IN_MEMORY": "1"}
    seconds = race({"ours": ours, **commands}, 3, clean_environment() | like_ours)
    yield from (Figure(f"{name} alone", seconds[name], "s") for name in commands)
    yield Figure("check --python", seconds["ours"], "s")
    yield Figure("... / the slowest", seconds["ours"] / max(map(seconds.get, commands)), "x", 1.3)
