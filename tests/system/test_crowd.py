import os
import random
import secrets
import select
import signal
import socket
import subprocess
import time
from collections import Counter

import pytest

from gpudoctor.system import leases
from gpudoctor.text.units import ordinal_text


def test_a_lease_holds_between_users(require):
    require(os.geteuid() == 0, "root")
    uuid, (wait, hold) = f"GPU-{secrets.token_hex(8)}", socket.socketpair()
    if (other := os.fork()) == 0:
        os.setuid(65534)
        hold.send(b"y" if leases.take([uuid], shared=False) else b"n")
        signal.pause()
    try:
        assert wait.recv(1) == b"y" and (uuid, other) in [
            (one.uuid, one.pid) for one in leases.listed()
        ]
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


@pytest.mark.parametrize("seed", [1, 2])
def test_a_mixed_queue_starves_nobody_and_promises_nothing_twice(machine, seed):
    """Each job has one pipe, so its GPUs are known to be its own until we close that or kill it."""
    chance, whole = random.Random(seed), 79
    machine.gpus(8)
    machine.set(total=80 << 30)
    asked = [(1, whole)] * 4 + [(2, whole), (3, whole), (4, whole), (8, whole)]
    asked += [(1, 30), (1, 35), (1, 50), (2, 20), (2, 45), (4, 35), (6, 40), (8, 30)]
    chance.shuffle(asked)

    def start(count, size):
        sharing = () if size == whole else ("--allow-shared", "--min-free", f"{size}G")
        options = (
            "--count",
            count,
            *sharing,
            "--wait",
            "170s",
            "--timeout",
            120,
            "--level",
            "passive",
        )
        script = "echo $CUDA_VISIBLE_DEVICES; read _"
        return machine.start("run", *options, "/bin/sh", "-c", script, stdin=subprocess.PIPE)

    blocker, jobs = start(8, whole), []
    assert blocker.stdout.readline()
    for count, size in asked:
        jobs.append(start(count, size))
        assert f" {ordinal_text(len(jobs))} in the queue" in jobs[-1].stderr.readline()
    waiting, running, order = dict(enumerate(jobs)), {}, []
    kills = sorted(time.monotonic() + chance.uniform(0, 6) for _ in range(4))
    machine.finish(blocker)
    while waiting or running:
        ready = select.select([job.stdout for job in waiting.values()], [], [], 0.05)[0]
        for number in [number for number, job in waiting.items() if job.stdout in ready]:
            gpus = waiting.pop(number).stdout.readline().split()
            assert gpus, jobs[number].stderr.read()
            running[number] = (gpus[0].split(","), time.monotonic() + chance.uniform(0.3, 1.5))
            order.append(number)
        promised = Counter()
        for number, (gpus, _) in running.items():
            promised.update(dict.fromkeys(gpus, asked[number][1]))
        assert max(promised.values(), default=0) <= whole + 0.5, (promised, running)
        if kills and time.monotonic() > kills[0]:
            kills.pop(0)
            victim = chance.choice([*waiting, *running])
            waiting.pop(victim, None)
            running.pop(victim, None)
            jobs[victim].kill()
        for number in [number for number, (_, ends) in running.items() if time.monotonic() > ends]:
            del running[number]
            machine.finish(jobs[number])
    for job in jobs:
        with job:
            job.wait()
    assert len(order) >= 12
    largest = asked.index((8, whole))
    if largest in order:
        assert all(earlier < largest for earlier in order[: order.index(largest)]), order
