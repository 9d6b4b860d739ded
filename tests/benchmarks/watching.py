"""What `watch` costs a training loop, and what it keeps over a week."""

import pickle
import statistics
import subprocess
import sys

from gpudoctor.watch.stats import Stats
from tests.benchmarks.measure import Figure
from tests.support.driving import COMMAND, clean_environment
from tests.unit.watch.simulation import DEVICE, feed

LOOP = [sys.executable, "-m", "tests.benchmarks.training_loop"]


def watch(options):
    commands = {"alone": LOOP, "watched": [*COMMAND, "watch", "--trace", "--", *LOOP]}
    runs = {name: [] for name in commands}
    for _ in range(2):
        for name, command in commands.items():
            done = subprocess.run(command, env=clean_environment(), capture_output=True, check=True)
            runs[name].append(list(map(float, done.stdout.split())))
    alone, watched = (statistics.mean(step for step, _ in runs[name]) for name in commands)
    yield Figure("a training step", 1000 * alone, "ms")
    yield Figure("... watched and traced / alone", 100 * watched / alone, "%", at_most=102)
    yield Figure(
        "the watcher, of a core", 100 * max(cpu for _, cpu in runs["watched"]), "%", at_most=3
    )


def week(options):
    """Five samples a second, and a new worker process every minute. It needs no GPU."""
    stats, day = Stats([DEVICE]), 5 * 86400
    sizes = []
    for samples in (range(day), range(day, 7 * day)):
        feed(stats, samples)
        sizes.append(len(pickle.dumps(stats)))
    assert (
        max(sample.used for sample in stats.devices[0].history) == stats.devices[0].use().peak_bytes
    )
    yield Figure("what it keeps after a week", sizes[1] / 1e3, "kB")
    # The history fills to its limit and is then halved, so it varies by that much.
    yield Figure("... / after a day", sizes[1] / sizes[0], "x", at_most=2)
