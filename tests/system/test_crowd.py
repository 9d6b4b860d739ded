import os
import secrets
import signal
import socket

from gpudoctor.system import leases


def test_a_lease_holds_between_users(require):
    require(os.geteuid() == 0, "root")
    uuid, (wait, hold) = f"GPU-{secrets.token_hex(8)}", socket.socketpair()
    if (other := os.fork()) == 0:
        os.setuid(65534)
        hold.send(b"y" if leases.take([uuid], shared=False) else b"n")
        signal.pause()
    try:
        assert wait.recv(1) == b"y" and leases.obstacles(shared=True)[uuid].pid == other
        assert not leases.take([uuid], shared=False)
    finally:
        os.kill(other, signal.SIGKILL)
        os.waitpid(other, 0)
    assert leases.take([uuid], shared=False)
    leases.release([uuid])


def test_sixteen_jobs_on_eight_gpus_never_share_one(machine, tmp_path):
    machine.gpus(8)
    # A second job on a GPU would find its folder there. None leaves until eight are in.
    script = f"""
        /bin/mkdir {tmp_path}/gpu$CUDA_VISIBLE_DEVICES
        echo $CUDA_VISIBLE_DEVICES >> {tmp_path}/started
        until [ $(/usr/bin/wc -l < {tmp_path}/started) -ge 8 ]; do /bin/sleep 0.2; done
        /bin/rmdir {tmp_path}/gpu$CUDA_VISIBLE_DEVICES
    """
    options = ("--count", 1, "--wait", "170s", "--timeout", 120)
    jobs = [machine.start("run", *options, "/bin/sh", "-ec", script) for _ in range(16)]
    runs = list(map(machine.finish, jobs))
    assert [run.code for run in runs] == [0] * 16, [run.err for run in runs]
    assert sorted((tmp_path / "started").read_text().split()[:8]) == list("01234567")
