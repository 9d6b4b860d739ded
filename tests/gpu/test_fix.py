"""The GPU may be shared: only ghosts that the test made are ended, and the rest are dry runs."""

import re
import subprocess
import sys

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


def test_a_live_torchrun_and_a_process_that_only_started_cuda_are_no_keepers(gpu, tmp_path):
    (rank := tmp_path / "rank.py").write_text(
        "import sys, torch; x = torch.ones(9).cuda(); print(flush=True); sys.stdin.read()"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*torchrun, "--nproc-per-node=gpu", rank], env=gpu.env, **pipes) as job:
        job.stdout.readline()
        notebook, ghost = gpu.job(no_context=True, workers=1, detach=True), gpu.ghost(mib=4096)
        script = gpu.run("fix", "--kill-ghosts", "--dry-run").out
        assert re.findall(r"^end_process (\d+)", script, re.M) == [str(ghost.workers[0])]
        run = gpu.run("fix", "--kill-ghosts", "--yes")
        assert (run.code, is_running(ghost.workers[0])) == (0, False), run.text
        assert all(map(is_running, (job.pid, notebook.pid, *notebook.workers)))
    assert job.returncode == 0


@pytest.mark.parametrize(
    "repair",
    [
        "--reset-uvm",
        "--reset-gpu=0",
        "--reload-driver",
        "--survive-sleep",
        "--heal-on-resume",
        "--undo",
    ],
)
def test_a_dry_run_is_a_script_that_names_the_holder(gpu, repair):
    monitor = gpu.job(monitor=True, name="monitor")
    run = gpu.run("fix", "--dry-run", repair)
    assert subprocess.run(["sh", "-n"], input=run.out, text=True).returncode == 0
    if repair.startswith("--re"):
        assert run.code == 1
        assert f"Held by PID {monitor.pid} (monitor, " in run.out
    assert is_running(monitor.pid)
