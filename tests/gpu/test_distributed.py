import json
import subprocess
import sys


def two_agents(gpu, as_two_hosts, *options):
    agents = []
    for number in range(2):
        launcher = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            f"--node-rank={number}",
        ]
        check = ["-m", "gpudoctor", "check", "--distributed", "--nccl", "--format", "json"]
        # NCCL takes ranks with different host ids for different machines.
        own = {"NCCL_SOCKET_IFNAME": "lo"} | (
            {"NCCL_HOSTID": f"host{number}"} if as_two_hosts else {}
        )
        agents.append(
            subprocess.Popen(
                [*launcher, *check, *options], env=gpu.env | own, stdout=subprocess.PIPE
            )
        )
    out, _ = (agent.communicate(timeout=150)[0] for agent in agents)
    return json.loads(out), [agent.returncode for agent in agents]


def test_two_ranks_pass_over_nccl(gpu):
    report, codes = two_agents(gpu, as_two_hosts=True)
    print(json.dumps(report))
    assert (report["verdict"], report["not_checked"], codes) == ("healthy", [], [0, 0])
    assert report["collective"].items() >= {"backend": "nccl", "joined": 2, "passed": True}.items()


def test_the_full_level_measures_the_bus_bandwidth_on_a_large_buffer(gpu):
    report, _ = two_agents(gpu, True, "--level", "full")
    print(run := report["collective"], report["findings"])
    assert run["passed"] and run["large_bytes"] > run["bytes"] and run["bus_rate"] > 1e8


def test_two_ranks_on_one_gpu_are_told_so(gpu):
    report, codes = two_agents(gpu, as_two_hosts=False)
    causes = [found["id"] for found in report["findings"] if not found["caused_by"]]
    assert (causes, codes) == (["nccl-duplicate-gpu"], [1, 1])
