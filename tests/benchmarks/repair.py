"""gpudoctor's own share of a repair."""

import re
import statistics

from tests.benchmarks.measure import Figure
from tests.support.driving import Driver, clean_environment


def repair(options):
    driver, seconds = Driver(clean_environment()), []
    for _ in range(3):
        try:
            ghost = driver.ghost(mib=8192)
            script = driver.run("fix", "--kill-ghosts", "--dry-run").out
            # Never end anyone else's ghost.
            assert re.findall(r"^end_process (\d+)", script, re.M) == [str(*ghost.workers)]
            run = driver.run("fix", "--kill-ghosts", "--yes")
            assert run.code == 0, run.text
            seconds.append(run.seconds)
        finally:
            driver.end_jobs()
    yield Figure("fix --kill-ghosts, checks included", statistics.median(seconds), "s", at_most=3)
