"""What `watch` costs a training loop, and what it keeps over a week."""

import pickle
import subprocess
import sys

from gpudoctor.watch.stats import Stats
from tests.benchmarks.measure import Figure
from tests.support.driving import COMMAND, clean_environment
from tests.unit.watch.simulation import DEVICE, feed

LOOP = [sys.executable, "-m", "tests.benchmarks.training_loop"]


def watch(options):
    cpu = 0
    for kind, name, limit in (
        ("work", "a training step", 102),
        ("launches", "a step bound by launches", 105),
    ):
        commands = ([*LOOP, kind], [*COMMAND, "watch", "--trace", "--", *LOOP, kind])
        runs = [list(map(_figures, commands)) for _ in range(2 if kind == "work" else 3)]
        # Other work on the machine only ever slows a step that is bound by the CPU.
        alone, watched = (min(step for step, _ in side) for side in zip(*runs, strict=True))
        cpu = max(cpu, *(share for _, (_, share) in runs))
        yield Figure(name, 1000 * alone, "ms")
        yield Figure("... watched and traced / alone", 100 * watched / alone, "%", at_most=limit)
    yield Figure("the watcher, of a core", 100 * cpu, "%", at_most=3)


def _figures(command):
    done = subprocess.run(command, env=clean_environment(), capture_output=True, check=True)
    return list(map(float, done.stdout.split()))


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
