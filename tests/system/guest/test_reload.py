import os
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.driving import is_running, wait_until
from tests.support.terminal import Terminal

BOTH_LOADED = {"nvidia": "Live", "nvidia_uvm": "Live"}
ALICE = {"user": 1000, "group": 1000, "extra_groups": []}


def test_a_fatal_state_is_diagnosed_reloaded_through_sudo_and_verified(guest):
    guest.switch(fatal=1, log="NVRM: Xid (PCI:0000:10:00): 31, pid=1, name=python, MMU Fault")
    loads = subprocess.check_output("dmesg").count(b"NVRM: loading")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind("/dev/log")
        syslog.setblocking(False)
        os.chmod("/dev/log", 0o666)
        before = guest.check("--level", "passive")
        os.chmod(guest.folder / "calls", 0o666)
        run = guest.run("fix", "--yes", **ALICE)
        logged = b""
        while b"modprobe nvidia_uvm uvm_perf_prefetch_threshold=75: done" not in logged:
            logged += syslog.recv(4096)
        os.unlink("/dev/log")
    assert before.faults == {"uvm-bad-state": "error", "app-gpu-fault": "info"}
    assert (run.code, guest.is_fatal, guest.modules) == (0, False, BOTH_LOADED), run.text
    assert "sudo /usr/sbin/rmmod nvidia_uvm" in run.err
    assert "CUDA works" in run.out
    assert b"fix by uid 1000: /usr/sbin/rmmod nvidia_uvm: done" in logged
    assert guest.parameter("uvm_perf_prefetch_threshold").read_text() == "75\n"
    assert subprocess.check_output("dmesg").count(b"NVRM: loading") == loads


def test_a_holder_of_each_kind_is_named_and_blocks(guest):
    guest.switch(stall_release=1)
    kinds = {"file": "notebook", "mapping": "mapper", "thread": "leaderless", "closing": "!stuck"}
    holders = {guest.holder(kind, name): name for kind, name in kinds.items()}
    holders[guest.job(monitor=True, name="nvtop").pid] = "nvtop"
    boxed = guest.holder("file", "boxed", **ALICE)
    scope = Path(f"/sys/fs/cgroup/docker-{'ab12' * 16}.scope")
    scope.mkdir()
    (scope / "cgroup.procs").write_text(str(boxed))
    guest.switch(fatal=1)
    run = guest.run("fix", "--yes", "--stop-holders")
    assert (run.code, guest.is_fatal) == (1, True)
    for pid, name in holders.items():
        assert f"Held by PID {pid} ({name}, user root) in tests.service." in run.text
    assert f"PID {boxed} (boxed, user alice) in container ab12ab12ab12" in run.text
    assert "(!stuck, user root) is stuck in the kernel" in run.text


def test_another_users_holder_is_found_and_ended_through_sudo(guest):
    pid = guest.holder("mapping", "mapper")
    run = guest.run("fix", "--reset-uvm", "--yes", "--stop", pid, **ALICE)
    assert f"Held by PID {pid} (mapper, user root)" in run.text
    assert (run.code, is_running(pid)) == (0, False), run.text


def test_a_service_is_restarted_and_a_unit_with_a_job_in_it_is_not(guest):
    ollama = guest.service("ollama.service", "/etc/holder file ollama")
    queue = guest.service("queue.service", "/bin/sh -c '/etc/holder file job; sleep 999'")
    job = Path(f"/proc/{queue}/task/{queue}/children").read_text().strip()
    guest.switch(fatal=1)
    terminal = Terminal(guest, "fix", "--stop-holders")
    terminal.answer("[y/N]", "y\n")
    terminal.answer("type its name", "job\n")
    assert (terminal.finish(), guest.is_fatal, is_running(job)) == (0, False, False), terminal.text
    assert guest.main_pid("ollama.service") not in (0, ollama)
    assert guest.main_pid("queue.service") == queue


def test_a_moved_major_is_repaired_and_the_stale_container_is_named(guest):
    old = guest.major
    own_dev = (
        f"mount -t tmpfs dev /dev; mknod /dev/nvidia-uvm c {old} 0; echo ready; exec sleep 999"
    )
    container = guest.spawn("unshare", "-m", "sh", "-c", own_dev)
    os.chmod("/dev/nvidia-uvm", 0o660)
    os.chown("/dev/nvidia-uvm", 0, 1000)
    guest.switch(move_major=1)
    run = guest.run("fix", "--reset-uvm", "--yes")
    node = os.stat("/dev/nvidia-uvm")
    assert run.code == 0, run.text
    assert old != guest.major == os.major(node.st_rdev)
    assert (node.st_mode & 0o777, node.st_gid) == (0o660, 1000)
    assert f"the old node: the one with PID {container} (sleep)." in run.text


def test_a_failed_load_says_how_to_recover_and_plain_fix_loads_it(guest):
    guest.switch(fail_load=1)
    run = guest.run("fix", "--reset-uvm", "--yes")
    assert (run.code, guest.modules) == (1, {"nvidia": "Live"})
    assert "nvidia_uvm is now NOT loaded." in run.out
    assert "  sudo /usr/sbin/modprobe nvidia_uvm uvm_perf_prefetch_threshold=75\n" in run.out
    guest.switch(fail_load=0)
    assert (guest.run("fix", "--yes").code, guest.modules) == (0, BOTH_LOADED)


def test_an_interrupt_during_the_unload_does_not_leave_the_module_out(guest):
    guest.switch(fatal=1, stall_unload=1)
    process = guest.start("fix", "--yes", start_new_session=True, **ALICE)
    wait_until(lambda: guest.modules["nvidia_uvm"] == "Unloading", 180)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.killpg(process.pid, number)
    guest.switch(stall_unload=0)
    run = guest.finish(process)
    assert (run.code, guest.is_fatal, guest.modules) == (1, False, BOTH_LOADED)
    assert "Interrupted before it was verified" in run.text
    assert "nvidia_uvm is now loaded." in run.out


def test_a_declined_prompt_changes_nothing(guest):
    guest.switch(fatal=1)
    terminal = Terminal(guest, "fix")
    terminal.answer("[y/N]", "\n")
    assert (terminal.finish(), guest.is_fatal) == (1, True)
    assert "Nothing was changed." in terminal.text


def test_the_dry_runs_script_does_the_same_repair(guest):
    ollama = guest.service("ollama.service", "/etc/holder file ollama")
    pid = guest.holder("thread", "$(reboot)\nx")
    guest.switch(fatal=1, move_major=1)
    run = guest.run("fix", "--dry-run", "--stop-holders", "--stop", pid)
    assert (run.code, guest.is_fatal) == (0, True)
    subprocess.run(["sh", "-c", run.out], check=True)
    assert (guest.is_fatal, os.major(os.stat("/dev/nvidia-uvm").st_rdev)) == (False, guest.major)
    assert guest.main_pid("ollama.service") not in (0, ollama)


def test_a_password_that_only_the_load_would_need_stops_it_before_the_unload(guest):
    sudoers = Path("/etc/sudoers")
    usual, asks = sudoers.read_text(), "alice ALL=(ALL) ALL\nalice ALL=(root) NOPASSWD: "
    guest.switch(fatal=1)
    try:
        sudoers.write_text(f"{usual}{asks}/usr/sbin/rmmod nvidia_uvm\n")
        refused = guest.run("fix", "--yes", **ALICE)
        assert (refused.code, guest.is_fatal) == (1, True)
        assert "would ask for a password for /usr/sbin/modprobe" in refused.text
        sudoers.write_text(f"{usual}{asks}/usr/sbin/rmmod, /usr/sbin/modprobe nvidia_uvm *\n")
        assert (guest.run("fix", "--yes", **ALICE).code, guest.is_fatal) == (0, False)
    finally:
        sudoers.write_text(usual)
