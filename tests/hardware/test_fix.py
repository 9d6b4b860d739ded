"""The GPU may be shared: only ghosts that the test made are ended, and the rest are dry runs."""

import re
import subprocess

import pytest

from tests.support.driving import is_running


def test_kill_ghosts_frees_the_ghost_and_spares_the_live_job_beside_it(gpu):
    live, monitor = gpu.job(workers=2, detach=True), gpu.job(monitor=True, workers=1)
    ghost = gpu.ghost(mib=8192, workers=2)
    script = gpu.run("fix", "--kill-ghosts", "--dry-run").out
    assert sorted(map(int, re.findall(r"^end_process (\d+)", script, re.M))) == sorted(
        ghost.workers
    )
    run = gpu.run("fix", "--kill-ghosts", "--yes")
    assert run.code == 0, run.text
    assert re.search(r"had 10\.\d GiB in use, and now has 1\.\d GiB", run.text)
    assert not any(map(is_running, ghost.workers))
    assert all(map(is_running, (live.pid, monitor.pid, *live.workers, *monitor.workers)))


@pytest.mark.parametrize("repair", ["--reset-uvm", "--reset-gpu=0", "--survive-sleep"])
def test_a_dry_run_is_a_script_that_names_the_holder(gpu, repair):
    monitor = gpu.job(monitor=True, name="monitor")
    run = gpu.run("fix", "--dry-run", repair)
    assert subprocess.run(["sh", "-n"], input=run.out, text=True).returncode == 0
    if repair != "--survive-sleep":
        assert run.code == 1
        assert f"Held by PID {monitor.pid} (monitor, " in run.out
    assert is_running(monitor.pid)
