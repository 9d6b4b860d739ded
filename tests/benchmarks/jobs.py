"""`jobs` beside real ranks, and judging very large jobs."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from gpudoctor.collectives.ras_json import read_json
from tests.benchmarks.measure import Figure, race
from tests.support.ddp import past_step_five, torchrun
from tests.support.driving import COMMAND, clean_environment
from tests.support.ras import as_json, dump


def jobs(options):
    with past_step_five(torchrun("none"), clean_environment()):
        seconds = race({0: [*COMMAND, "jobs"]}, runs=9)[0]
    yield Figure("jobs, beside a healthy job", seconds, "s", at_most=1)
    with past_step_five(torchrun("loader"), clean_environment()):
        began = time.perf_counter()
        done = subprocess.run([*COMMAND, "jobs"], env=clean_environment(), capture_output=True)
        seconds = time.perf_counter() - began
    assert b"Rank 1" in done.stdout
    yield Figure("... naming a hung rank", seconds, "s", at_most=5)


def ranks(options):
    """It needs no GPU."""
    size = 16384
    world = {rank: 99 if rank == 9000 else 100 for rank in range(size)}
    nodes = [dict.fromkeys(range(first, first + 8), 7) for first in range(0, size, 8)]
    text = as_json([world, *nodes], range(size), host=lambda rank: f"node{rank // 8}")
    began = time.perf_counter()
    assert read_json(text)[0].culprits[0].host == "node1125"
    yield Figure(
        "judging RAS's reply for 16,384 ranks", time.perf_counter() - began, "s", at_most=2
    )
    with tempfile.TemporaryDirectory() as folder:
        usual, behind = dump(1024, 2000, 1999, frames=8), dump(1024, 1999, 1999, frames=8)
        for rank in range(1024):
            Path(folder, f"trace_rank_{rank}").write_bytes(behind if rank == 700 else usual)
        began, peak = time.perf_counter(), 0
        command = [*COMMAND, "explain", "--format", "json", folder, "--report", f"json:{folder}/r"]
        with psutil.Popen(command, env=clean_environment(), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, _resident(process))
                time.sleep(0.05)
        yield Figure("1,024 dumps of 2,000 entries", time.perf_counter() - began, "s", at_most=60)
        yield Figure("... peak memory, with its worker", peak / 1e6, "MB", at_most=300)
        assert json.loads(Path(folder, "r").read_text())["findings"][0]["ranks"] == [700]


def _resident(process):
    try:
        return sum(one.memory_info().rss for one in (process, *process.children()))
    except psutil.NoSuchProcess:
        return 0
