"""run --ranks, with each rank started as a launcher would start it."""

import json
import os
import secrets
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.driving import is_running, wait_until

slow = pytest.mark.slow
# It shows its variables, children and descriptors, and waits for its input to close.
SCRIPT = """
import json, os, sys
me = os.getpid()
children = open(f"/proc/{me}/task/{me}/children").read()
print(json.dumps([dict(os.environ), children, len(os.listdir("/proc/self/fd"))]), flush=True)
sys.stdin.read()
"""
PYTHON = (sys.executable, "-S", "-c", SCRIPT)
LAUNCHERS = {
    "torchrun": "LOCAL_RANK={rank} RANK={rank} LOCAL_WORLD_SIZE={n} WORLD_SIZE={n} "
    "TORCHELASTIC_RUN_ID={job}",
    "srun": "SLURM_LOCALID={rank} SLURM_STEP_NUM_TASKS={n} SLURM_STEP_TASKS_PER_NODE={n} "
    "SLURM_JOB_ID={job}",
    "Open MPI": "OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE={n} "
    "OMPI_COMM_WORLD_SIZE={n} PMIX_NAMESPACE={job}",
    "MPICH": "MPI_LOCALRANKID={rank} MPI_LOCALNRANKS={n} PMI_SIZE={n}",
}


class Ranks:
    def __init__(self, machine, listed, *options, launcher="torchrun", command=PYTHON, **how):
        """`n` is the launcher's number of ranks, `only` those that start, `own` their variables."""
        count, job = how.get("n", len(listed.split(","))), how.get("job", secrets.token_hex(4))
        self.machine, self.processes = machine, []
        for rank in how.get("only", range(count)):
            words = LAUNCHERS[launcher].format(rank=rank, n=count, job=job).split()
            variables = machine.env | dict(word.split("=") for word in words)
            variables |= how.get("own", lambda _: {})(rank)
            arguments = ("run", "--ranks", listed, *options, "--", *command)
            self.processes.append(machine.start(*arguments, env=variables, stdin=subprocess.PIPE))

    def environments(self):
        lines = [process.stdout.readline() for process in self.processes]
        assert all(lines), [run.err for run in self.finish()]
        said = list(map(json.loads, lines))
        assert all(rest == ["", 4] for _, *rest in said), "something of ours is left in the command"
        return [variables for variables, *_ in said]

    def finish(self):
        return list(map(self.machine.finish, self.processes))

    def refusal(self):
        runs = self.finish()
        assert {(run.code, run.out) for run in runs} == {(125, "")}
        return runs[0].text


def column(environments, name):
    return [variables.get(name) for variables in environments]


def awaits_ranks(pid):
    return any(
        "gpudoctor/ranks" in one.laddr for one in psutil.Process(pid).net_connections("unix")
    )


def has_gone(daemon):
    pid, folder, _ = daemon
    return not is_running(pid) and not folder.exists()


@pytest.mark.core
def test_ranks_share_one_gate_and_one_daemon_which_ends_with_the_last(machine):
    machine.nccl(gpus=3)
    machine.mps()
    ranks = Ranks(machine, "2,2,1,1")
    found = ranks.environments()
    (daemon,) = machine.mps_daemons()
    assert daemon[2] == [machine.uuid(2), machine.uuid(1)]
    assert column(found, "CUDA_VISIBLE_DEVICES") == [machine.uuid(n) for n in (2, 2, 1, 1)]
    assert column(found, "LOCAL_RANK") == ["0"] * 4
    assert column(found, "GPUDOCTOR_LOCAL_RANK") == column(found, "RANK") == list("0123")
    assert column(found, "CUDA_MPS_PIPE_DIRECTORY") == [str(daemon[1])] * 4
    assert len(set(column(found, "NCCL_HOSTID"))) == 4
    assert column(found, "NCCL_SOCKET_IFNAME") == ["lo"] * 4
    assert sorted(unit for _, unit in set(machine.calls("cuMemAlloc_v2"))) == [1, 2]
    first, *others, last = ranks.processes
    said = [machine.finish(process).err for process in (first, *others)]
    assert said[0].count("\n") == 1 and "NVIDIA does not support" in said[0] and not any(said[1:])
    assert machine.run("pick", "--level", "passive").code == 0 and not has_gone(daemon)
    last.kill()
    wait_until(lambda: has_gone(daemon))
    assert machine.finish(last).code == -signal.SIGKILL


def test_a_faulty_gpu_starts_no_rank_and_no_daemon(machine):
    machine.mps()
    machine.set(corrupt_offset=4096)
    runs = Ranks(machine, "0,0").finish()
    assert [(run.code, run.out) for run in runs] == [(125, "")] * 2
    assert "memory-corruption" in runs[0].err and "local rank 0" in runs[1].err
    assert not machine.mps_daemons()


@slow
@pytest.mark.parametrize("launcher", ["srun", "Open MPI", "MPICH"])
def test_other_launchers(machine, launcher):
    machine.mps()
    ranks = Ranks(machine, "0,0", launcher=launcher)
    found = ranks.environments()
    assert column(found, LAUNCHERS[launcher].partition("=")[0]) == ["0", "0"]
    assert column(found, "NCCL_SOCKET_IFNAME") == ["lo"] * 2 and len(machine.mps_daemons()) == 1
    ranks.finish()


@slow
def test_a_new_nccl_gets_its_own_switch(machine):
    machine.nccl(gpus=1, version=23007)
    machine.mps()
    machine.env["NCCL_NVLS_ENABLE"] = "1"
    ranks = Ranks(machine, "0,0,0,0")
    ours = {name: one for name, one in ranks.environments()[3].items() if name.startswith("NCCL_")}
    assert ours == {
        "NCCL_MULTI_RANK_GPU_ENABLE": "1",
        "NCCL_MAX_CTAS": "8",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_MNNVL_ENABLE": "0",
    }
    assert [run.err for run in ranks.finish()] == [""] * 4


@slow
def test_a_command_whose_nccl_is_not_known_poses(machine):
    machine.nccl(gpus=1, version=23007)
    ranks = Ranks(machine, "0,0", command=("/usr/bin/env", *PYTHON))
    assert all(column(ranks.environments(), "NCCL_HOSTID"))
    ranks.finish()


@slow
def test_a_job_on_several_machines_keeps_its_network(machine):
    ranks = Ranks(machine, "0,0", own=lambda _: {"WORLD_SIZE": "4"})
    assert ranks.environments()[0].keys().isdisjoint({"NCCL_SOCKET_IFNAME", "NCCL_NET"})
    ranks.finish()


@slow
@pytest.mark.parametrize("is_alive", [True, False])
def test_the_users_daemon_is_used_and_left_alone(machine, tmp_path, is_alive):
    machine.mps()
    machine.env["CUDA_MPS_PIPE_DIRECTORY"] = str(tmp_path)
    for name in ["control", "running"][: 1 + is_alive]:
        (tmp_path / name).touch()
    ranks = Ranks(machine, "0,0")
    pipes = column(ranks.environments(), "CUDA_MPS_PIPE_DIRECTORY")
    assert (pipes == [str(tmp_path)] * 2) == is_alive == (not machine.mps_daemons())
    assert "MPS is not used" not in ranks.finish()[0].err
    assert (tmp_path / "running").exists() == is_alive


@slow
@pytest.mark.parametrize(
    ("arrange", "why"),
    [
        (lambda machine: None, "nvidia-cuda-mps-control was not found"),
        (lambda machine: machine.program("nvidia-cuda-mps-control", "exit 1"), "did not start"),
        (lambda machine: (machine.mps(), machine.set(broken_mps=1)), "failed under it"),
    ],
)
def test_without_mps_the_job_starts_and_is_told_the_cost(machine, arrange, why):
    arrange(machine)
    ranks = Ranks(machine, "0,0")
    assert column(ranks.environments(), "CUDA_MPS_PIPE_DIRECTORY") == [None] * 2
    assert all(map(has_gone, machine.mps_daemons()))
    said = ranks.finish()[0].text
    assert why in said and "gloo is then faster" in said


@slow
def test_exclusive_mode_is_shared_only_through_mps(machine):
    machine.set(compute_mode=3)
    assert "exclusive mode" in Ranks(machine, "0,0").refusal()
    machine.mps()
    assert [run.code for run in Ranks(machine, "0,0").finish()] == [0, 0]


@slow
def test_mig_instances_need_a_new_nccl(machine):
    machine.nccl(gpus=1)
    machine.mig(0, slots=[0, 2])
    machine.mps()
    instances = [machine.uuid(0, 0), machine.uuid(0, 2)]
    said = Ranks(machine, ",".join(instances)).refusal()
    assert "NCCL 2.28.9" in said and "gloo" in said
    machine.set(nccl_version=23102)
    ranks = Ranks(machine, ",".join(instances))
    found = ranks.environments()
    assert column(found, "CUDA_VISIBLE_DEVICES") == instances and not machine.mps_daemons()
    assert column(found, "NCCL_MULTI_RANK_GPU_ENABLE") == ["1"] * 2
    ranks.finish()


@slow
@pytest.mark.parametrize("order", [(0, 1), (2, 0)])
def test_a_gpu_for_each_rank_needs_none_of_it(machine, order):
    machine.nccl(gpus=3)
    machine.mps()
    ranks = Ranks(machine, ",".join(map(str, order)))
    changed = [dict(one.items() - machine.env.items()) for one in ranks.environments()]
    visible = None if order == (0, 1) else ",".join(map(machine.uuid, order))
    assert column(changed, "CUDA_VISIBLE_DEVICES") == [visible] * 2
    assert column(changed, "LOCAL_RANK") == ["0", "1"] and not machine.mps_daemons()
    assert not any(name.startswith(("NCCL_", "GPUDOCTOR_")) for name in changed[0])
    assert {unit for _, unit in machine.calls("cuMemAlloc_v2")} == set(order)
    assert [run.err for run in ranks.finish()] == ["", ""]


@slow
def test_two_jobs_at_once_do_not_meet(machine):
    machine.mps()
    jobs = [Ranks(machine, "0,0") for _ in range(2)]
    pipes = [set(column(job.environments(), "CUDA_MPS_PIPE_DIRECTORY")) for job in jobs]
    assert [len(one) for one in pipes] == [1, 1] and pipes[0] != pipes[1]
    for job in jobs:
        job.finish()


@slow
@pytest.mark.parametrize("launcher,name", [("srun", "SLURM_NODEID"), ("torchrun", "GROUP_RANK")])
def test_two_nodes_of_one_job_on_one_host_do_not_meet(machine, launcher, name):
    machine.gpus(2)
    job = secrets.token_hex(4)

    def start(node, only):
        how = {"launcher": launcher, "job": job, "only": only, "own": lambda _: {name: node}}
        return Ranks(machine, f"{node},{node}", **how)

    # Each node's first rank listens before any other comes.
    first = [start(node, [0]) for node in "01"]
    wait_until(lambda: all(awaits_ranks(ranks.processes[0].pid) for ranks in first))
    second = [start(node, [1]) for node in "01"]
    devices = [column(ranks.environments(), "CUDA_VISIBLE_DEVICES") for ranks in first + second]
    assert devices == [[machine.uuid(0)], [machine.uuid(1)]] * 2
    assert {run.code for ranks in first + second for run in ranks.finish()} == {0}


@slow
def test_a_first_rank_that_is_killed_leaves_nobody_waiting(machine):
    machine.set(hang_cuDevicePrimaryCtxRetain=1)
    first, second = Ranks(machine, "0,0").processes
    machine.wait_for_call("cuDevicePrimaryCtxRetain")
    os.kill(first.pid, signal.SIGKILL)
    assert [machine.finish(one).code for one in (first, second)] == [-signal.SIGKILL, 125]


@slow
@pytest.mark.parametrize(
    ("listed", "options", "how", "words"),
    [
        ("0,0", [], {"n": 3}, "lists 2 ranks, but the launcher started 3"),
        ("0,0,0", [], {"n": 2, "launcher": "srun"}, "lists 3 ranks, but the launcher started 2"),
        ("0,5", [], {}, "5 names no device. This rank sees 2 GPUs"),
        ("0,x", [], {}, "is not a GPU number"),
        ("0,0", ["--count", 1], {}, "before the launcher"),
        ("0,0", ["--timeout", 4], {"only": [0]}, "local rank 1 did not come within"),
        ("0,0", ["--timeout", 4], {"only": [1]}, "local rank 0 did not come within"),
        ("0,0", [], {"own": lambda rank: {"CUDA_VISIBLE_DEVICES": str(rank)}}, "--gpu-bind=none"),
    ],
)
def test_wrong_usage(machine, listed, options, how, words):
    machine.gpus(2)
    assert words in Ranks(machine, listed, *options, **how).refusal()
    assert not machine.calls("cuDevicePrimaryCtxRetain")


def test_without_a_launcher_it_gives_the_line_to_type(machine):
    run = machine.run("run", "--ranks", "0,0", "/bin/true")
    assert run.code == 125 and "torchrun --nproc-per-node 2 --no-python gpudoctor run" in run.err


@slow
def test_no_driver_is_named(machine):
    machine.without_driver()
    assert "driver-not-loaded" in Ranks(machine, "0,0", "--lenient").refusal()
