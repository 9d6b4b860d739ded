import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.driving import ROOT, is_running, wait_until
from tests.system.guest.conftest import UNITS, sh

ALICE = {"user": 1000, "group": 1000, "extra_groups": []}
HEALER, RECORD = "gpudoctor-heal.service", Path("/run/gpudoctor-heal.json")
SLEEPS = ("suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate")


def files():
    return sorted(map(str, [*Path("/etc").rglob("*"), *Path("/run").glob("gpudoctor*")]))


def sleep(kind):
    """Reach the target as logind does. Returns what the healer then did."""
    RECORD.unlink(missing_ok=True)
    subprocess.run(["systemctl", "start", f"{kind}.target"])
    assert not RECORD.exists()  # the desktop has not waited for it
    wait_until(lambda: sh(f"systemctl show --value -p Job {HEALER}") == "\n", 180)
    return json.loads(RECORD.read_text())


def test_from_installing_through_each_kind_of_sleep_to_undo(guest):
    # A real suspend never resumes in QEMU, so only the program that sleeps is replaced.
    for kind in SLEEPS:
        (drop_in := Path(f"/run/systemd/system/systemd-{kind}.service.d")).mkdir()
        program = "/bin/false" if kind == "hybrid-sleep" else "/bin/true"
        (drop_in / "test.conf").write_text(f"[Service]\nExecStart=\nExecStart={program}\n")
    (drop_in := Path(f"/run/systemd/system/{HEALER}.d")).mkdir()
    fakes = " ".join(f"{name}={guest.env[name]}" for name in ("FAKE_MACHINE", "LD_LIBRARY_PATH"))
    (drop_in / "test.conf").write_text(
        f"[Service]\nEnvironment={fakes}\nStandardOutput=append:/tmp/journal\n"
    )
    resumed = "ExecStart=/bin/sh -c 'sleep 3; : >/tmp/resumed'\nType=oneshot"
    guest.install_unit("nvidia-resume.service", f"{resumed}\n[Unit]\nAfter=systemd-suspend.service")
    sh(f"mkdir {UNITS}/systemd-suspend.service.wants")
    sh(f"ln -s ../nvidia-resume.service {UNITS}/systemd-suspend.service.wants")
    home = guest.folder / "home"
    shutil.copytree(ROOT / "gpudoctor", home / "gpudoctor")
    sh(f"chown -R alice {home}")
    ollama = guest.service("ollama.service", "/etc/holder file ollama")
    before = files()

    run = guest.run("fix", "--heal-on-resume", "--stop-holders", "--yes", cwd=home)
    assert run.code == 0 and "may stop and restart ollama.service" in run.text, run.text
    assert "Nothing was changed." in guest.run("fix", "--heal-on-resume", "--yes", cwd=home).out
    verified = subprocess.run(["systemd-analyze", "verify", HEALER], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    for file in ("__init__.py", "remediation/healer.py"):
        (home / "gpudoctor" / file).write_text("open('/tmp/gained', 'w')")

    assert sleep("suspend")["outcome"] == "fine"
    assert RECORD.stat().st_mtime > os.stat("/tmp/resumed").st_mtime
    assert guest.main_pid("ollama.service") == ollama

    notebook = guest.holder("mapping", "notebook", **ALICE)
    guest.switch(fatal=1, move_major=1)
    assert sleep("hibernate")["outcome"] == "blocked"
    assert (is_running(notebook), guest.main_pid("ollama.service")) == (True, ollama)
    said = guest.check("--level", "passive").says("uvm-bad-state")
    assert f"blocked by PID {notebook} (notebook, user alice)" in said
    assert f"--stop {notebook}" in said

    os.kill(notebook, 9)
    assert sleep("hybrid-sleep")["outcome"] == "healed"  # after a sleep that failed, too
    assert (guest.is_fatal, os.major(os.stat("/dev/nvidia-uvm").st_rdev)) == (False, guest.major)
    assert guest.parameter("uvm_perf_prefetch_threshold").read_text() == "75\n"
    assert guest.main_pid("ollama.service") not in (0, ollama)

    shutil.rmtree(home)
    guest.switch(fatal=1)
    assert (sleep("suspend-then-hibernate")["outcome"], guest.is_fatal) == ("left", True)
    assert f"gpudoctor is no longer in {home}" in Path("/tmp/journal").read_text()
    assert not Path("/tmp/gained").exists()

    assert guest.run("fix", "--undo", "--yes").code == 0
    assert files() == before
    assert sh(f"systemctl show --value -p LoadState {HEALER}") == "not-found\n"
