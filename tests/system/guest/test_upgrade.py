import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.driving import wait_until
from tests.support.machine import FAKES
from tests.system.guest.conftest import sh
from tests.system.guest.image import NEW, OLD

DAEMON = "nvidia-persistenced.service"
ALL_LOADED = dict.fromkeys(("nvidia", "nvidia_uvm", "nvidia_peermem"), "Live")
VERSION = Path("/sys/module/nvidia/version")


def install(version):
    sh(f"cp /etc/{version}/*.ko /lib/modules/{os.uname().release}")


@pytest.fixture
def upgraded(guest):
    """New files on disk, and a library that starts only on a module of its own version."""
    sh("modprobe nvidia_peermem peerdirect_support=1")
    guest.install_unit(DAEMON, "ExecStart=/etc/holder daemon nvidia-persiste\nStandardOutput=null")
    sh(f"systemctl start {DAEMON}")
    wait_until(lambda: int(Path("/sys/module/nvidia/refcnt").read_text()) > 2, 60)
    library = shutil.copy(FAKES / "libnvidia-ml.so.1", guest.folder / f"libnvidia-ml.so.{NEW}")
    guest.install("libnvidia-ml.so.1", library)
    guest.set(driver=NEW, needs_module=NEW)
    install(NEW)
    yield guest.main_pid(DAEMON)
    install(OLD)


def test_a_mismatch_is_cured_with_the_daemon_back_up(guest, upgraded):
    run = guest.run("fix", "--yes")
    assert "driver-library-mismatch" in run.err and "CUDA works" in run.out, run.text
    assert (run.code, guest.modules, VERSION.read_text()) == (0, ALL_LOADED, f"{NEW}\n")
    assert guest.main_pid(DAEMON) not in (0, upgraded)
    assert guest.parameter("uvm_perf_prefetch_threshold").read_text() == "75\n"
    assert guest.parameter("peerdirect_support").read_text() == "1\n"


def test_a_load_that_fails_half_way_is_described_and_its_advice_works(guest, upgraded):
    Path("/etc/modprobe.d/gpudoctor-test.conf").write_text("options nvidia fail_load=1\n")
    run = guest.run("fix", "--yes")
    assert (run.code, guest.modules) == (1, {"nvidia": "Live"})
    assert f"nvidia is now loaded, at version {NEW}. nvidia_uvm is now NOT loaded." in run.text
    assert (
        "nvidia_peermem is now NOT loaded. The services that were stopped are running" in run.text
    )
    guest.switch(fail_load=0)
    sh("\n".join(line for line in run.out.splitlines() if line.startswith("  sudo ")))
    assert guest.modules == ALL_LOADED


def test_the_script_unloads_nothing_beside_a_new_holder_and_else_does_the_same(guest, upgraded):
    script = guest.run("fix", "--dry-run").out
    pid = guest.holder("daemon", "latecomer")
    assert subprocess.run(["sh", "-c", script]).returncode == 1
    assert (guest.modules, VERSION.read_text()) == (ALL_LOADED, f"{OLD}\n")
    os.kill(pid, 9)
    os.unlink("/dev/nvidia0")
    subprocess.run(["sh", "-c", script], check=True)
    assert (guest.modules, VERSION.read_text()) == (ALL_LOADED, f"{NEW}\n")
    assert guest.main_pid(DAEMON) and os.stat("/dev/nvidia0").st_rdev == os.makedev(195, 0)
