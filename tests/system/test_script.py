import shutil
import subprocess

import pytest

from tests.integration.remediation.test_reset_and_sleep import SERVICES
from tests.support.driving import is_running
from tests.support.tools import UVM

NAMES = ["$(reboot)", "a\nreboot", "`reboot`'\"\\", "shellcheck x"]


@pytest.mark.parametrize("refused", [False, True])
def test_every_kind_of_step_passes_shellcheck_and_names_stay_text(require, machine, tools, refused):
    require(shutil.which("shellcheck"), "shellcheck")
    machine.gpus(2)
    machine.set(seconds_asleep=60)
    machine.write(f"{UVM}/refcnt", "2\n")
    for name in SERVICES:
        tools.unit(name)
    service = machine.job(monitor=True)
    tools.unit("odd\\x2dname.service", service.pid, [service.pid])
    stops = [f"--stop={machine.job(monitor=True, name=name).pid}" for name in NAMES]
    machine.ghost(name=NAMES[1])
    if refused:
        machine.container()
    repairs = ["--kill-ghosts", "--reset-uvm", "--reset-gpu=1", "--survive-sleep"]
    repairs += ["--heal-on-resume"]
    machine.write("/run/systemd/system/.keep")
    run = machine.run("fix", "--dry-run", "--stop-holders", *repairs, *stops)
    assert run.code == refused, run.err
    checked = subprocess.run(["shellcheck", "-"], input=run.out, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
    assert "$(reboot)" in run.out
    assert all(line.startswith("#") for line in run.out.splitlines() if "reboot" in line)


@pytest.mark.parametrize("name", NAMES[:2])
def test_the_script_ends_a_ghosts_keeper_and_runs_nothing_of_its_name(machine, tmp_path, name):
    ghost, live = machine.ghost(name=name, ignore_term=True), machine.job(workers=1)
    script = machine.run("fix", "--kill-ghosts", "--dry-run").out
    machine.program("reboot", f": >{tmp_path}/rebooted")
    environment = {"PATH": f"{machine.folder}/bin:/usr/bin:/bin"}
    assert subprocess.run(["sh", "-c", script], env=environment).returncode == 0
    assert (is_running(ghost.workers[0]), is_running(live.workers[0])) == (False, True)
    assert not (tmp_path / "rebooted").exists()


def test_a_driver_reload_passes_shellcheck(require, machine, tools):
    require(shutil.which("shellcheck"), "shellcheck")
    machine.write("/sys/module/nvidia/refcnt", "0\n")
    tools.unit("nvidia-persistenced.service")
    run = machine.run("fix", "--dry-run", "--reload-driver")
    checked = subprocess.run(["shellcheck", "-"], input=run.out, capture_output=True, text=True)
    assert (run.code, checked.returncode, checked.stdout) == (0, 0, "")
