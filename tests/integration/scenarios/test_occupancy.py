import time

import pytest

from tests.support.driving import GIB, MIB
from tests.support.machine import NO_SUCH_PID, mig_unit
from tests.support.scenario import fires, spares

slow = pytest.mark.slow


@slow
@fires("ghost-memory")
@pytest.mark.parametrize("in_container", [False, True])
def test_a_dead_parents_memory_and_its_keeper(machine, in_container):
    if in_container:
        machine.container()
    machine.job(monitor=True, name="nvtop")
    ghost = machine.ghost(mib=7680, name="loader")
    run = machine.check()
    found = run.finding("ghost-memory")
    assert found["summary"] == f"8.0 GiB is still held for PID {ghost.pid}, which has exited."
    assert f"PID {ghost.workers[0]} (loader, user " in found["seen"][0]
    assert "nvtop" not in run.says("ghost-memory")
    assert (found["confidence"], found["commands"]) == (
        "confirmed",
        ["gpudoctor fix --kill-ghosts"],
    )
    assert run.gpu()["verified_bytes"] == 2 * MIB
    return run


@slow
@pytest.mark.parametrize("command", ["check --lenient", "run /bin/true", "run --count 1 /bin/true"])
def test_workers_that_leave_by_themselves_keep_no_ghost(machine, command):
    ghost = machine.ghost()
    process = machine.start(*command.split())
    time.sleep(3.5)
    ghost.process.stdin.close()
    run = machine.finish(process)
    assert run.code == 0 and "ghost" not in run.text


@slow
def test_a_check_too_short_to_outwait_them_confirms_nothing(machine):
    machine.ghost()
    run = machine.check("--lenient", "--timeout", 4)
    assert (run.code, run.finding("ghost-memory")["confidence"]) == (0, "likely")


@slow
@fires("ghost-memory", gpu_occupied="info")
def test_a_ghost_beside_a_live_job_with_a_detached_worker(machine):
    live = machine.job(workers=1, detach=True)
    ghost = machine.job(workers=1)
    ghost.process.kill()  # and not reaped: a zombie is dead too
    run = machine.check()
    assert f"PID {ghost.workers[0]} " in run.finding("ghost-memory")["seen"][0]
    assert f"PID {live.workers[0]} " not in run.finding("ghost-memory")["seen"][0]
    return run


@fires("ghost-memory")
def test_memory_with_no_owner_and_no_holder(machine):
    machine.set(used=5 * GIB)
    run = machine.check()
    assert run.finding("ghost-memory")["action"] == "reset-gpu"
    return run


@slow
@spares("ghost-memory")
def test_a_job_that_is_just_exiting(machine):
    machine.set(used=5 * GIB, compute=f"{NO_SUCH_PID} {5 * GIB}")
    process = machine.start("check", "--format", "json")
    machine.wait_for_call("nvmlDeviceGetMPSComputeRunningProcesses_v3", count=2)
    machine.set(used=0, compute="")
    run = machine.finish(process)
    assert run.gpu()["checks"]["memory"] == "passed"
    return run


@slow
@spares("ghost-memory", "gpu-occupied")
def test_a_desktop_and_a_monitor(machine):
    xorg = machine.job(monitor=True, name="Xorg")
    machine.set(display=1, used=900 * MIB, graphics=f"{xorg.pid} {400 * MIB}")
    run = machine.check("--require-idle")
    assert run.gpu()["verified_bytes"] == 128 * MIB
    assert run.gaps["most of the memory"] == "it drives a display"
    return run


@slow
@spares("ghost-memory", gpu_occupied="info")
def test_a_live_job_with_workers_and_managed_memory(machine):
    machine.job(workers=2)
    machine.set(used=4 * GIB)
    run = machine.check()
    assert (run.gpu()["verified_bytes"], run.gaps["most of the memory"]) == (2 * MIB, "busy")
    return run


@slow
@spares("ghost-memory", gpu_occupied="info")
@pytest.mark.parametrize(
    "view",
    [{}, {"driver": "535.104.05", "compute": f"{NO_SUCH_PID} {4 * GIB}"}],
    ids=["new", "old"],
)
def test_a_job_in_another_pid_namespace(machine, view):
    machine.container()
    machine.set(used=4 * GIB, **view)
    run = machine.check()
    assert run.gpu()["verified_bytes"] == 2 * MIB
    return run


@slow
@spares("ghost-memory", "out-of-memory")
@pytest.mark.parametrize(
    "kind", [{"total": -1, "integrated": 1}, {"numa_node": 1, "used": GIB}], ids=str
)
def test_memory_shared_with_the_system_gets_a_small_test(machine, kind):
    machine.set(**kind)
    run = machine.check()
    assert run.gpu()["verified_bytes"] == 128 * MIB
    return run


@slow
@fires("gpu-occupied", "info")
def test_include_busy_takes_only_a_little(machine):
    machine.job()
    run = machine.check("--include-busy", "--min-free", "10 gb")
    assert run.gpu()["verified_bytes"] == 128 * MIB
    return run


@slow
@fires("gpu-occupied")
@pytest.mark.parametrize("gate", [["--require-idle"], ["--min-free", "10G"]])
def test_a_job_fails_a_gate(machine, gate):
    machine.job(mib=8192)
    return machine.check(*gate)


@slow
@fires("exclusive-mode-busy", "info", verdict="untested", gpu_occupied="info")
def test_exclusive_mode_with_a_job(machine):
    machine.set(compute_mode=3)
    machine.job()
    return machine.check("--include-busy")


@slow
@fires("out-of-memory")
def test_an_idle_gpu_that_is_too_small(machine):
    return machine.check("--min-free", "20GiB")


@slow
@spares("out-of-memory", verdict="unknown")
def test_a_gate_on_memory_that_cannot_be_read(machine):
    machine.set(total=-1)
    return machine.check("--min-free", "1G")


@slow
@spares("mig-no-instances", "mig-mode-pending", gpu_occupied="info")
def test_every_idle_instance_is_tested_across_gaps(machine):
    machine.gpus(2)
    machine.mig(0, slots=[0, 3, 6])
    neighbour = machine.job(monitor=True)
    machine.set(mig_unit(0, 3), used=GIB, compute=f"{neighbour.pid} {GIB}")
    run = machine.check()
    instances = run.gpu(0)["mig"]
    assert [one["uuid"] for one in instances] == [machine.uuid(0, slot) for slot in (0, 3, 6)]
    assert [one["verified_bytes"] > GIB for one in instances] == [True, False, True]
    assert run.gpu(1)["checks"]["memory"] == "passed"
    assert run.finding("gpu-occupied")["gpus"][0]["mig_uuid"] == machine.uuid(0, 3)
    return run


@fires("memory-corruption")
def test_one_bad_instance(machine):
    machine.mig(0, slots=[1, 2])
    machine.set(mig_unit(0, 2), corrupt_offset=1 << 30)
    run = machine.check()
    assert [one["verdict"] for one in run.gpu()["mig"]] == ["healthy", "unhealthy"]
    return run


@slow
@fires("mig-no-instances")
def test_mig_without_instances(machine):
    machine.mig(0, slots=[])


@slow
@fires("mig-mode-pending", "warning")
def test_a_pending_mode(machine):
    machine.set(mig_pending=1)
