"""`check --distributed` under a real torchrun and a real srun, with gloo and fake GPUs."""

import json
import shlex
import subprocess

import pytest

from tests.support.driving import ROOT

TORCH = ROOT / "build/torch/bin/python"
CHECK = f"-m gpudoctor check --distributed --format json --python {TORCH}"
# Loaded by each of the job's interpreters. It slows one rank's all-reduce.
SLOW_RANK = """
import os, sys, time
if os.environ.get("RANK") == "2" and sys.argv[-1:] == ["rank"]:
    import torch.distributed as distributed
    real = distributed.all_reduce
    distributed.all_reduce = lambda values: (time.sleep(0.6), real(values))
"""


@pytest.fixture(scope="module")
def check(bed, require):
    require(TORCH.exists(), "torch: make test-system")
    for name in ("a", "b"):
        bed.node(name)
    bed.env["GLOO_SOCKET_IFNAME"] = "lo"
    return bed.on_its_node("check", "$SLURMD_NODENAME", CHECK)


@pytest.fixture(scope="module")
def slurm(bed, check):
    bed.start_slurm()


def torchrun(bed, script, ranks):
    """Two agents. Returns the report, and each rank's exit code."""
    codes, agents = bed.folder / "codes", []
    codes.write_text("")
    for number, (name, count) in enumerate(zip("ab", ranks, strict=True)):
        options = [
            "--nnodes=2",
            f"--node-rank={number}",
            f"--nproc-per-node={count}",
            "--no-python",
        ]
        rank = (
            f"trap : TERM; {script}; code=$?; echo $code >> {shlex.quote(str(codes))}; exit $code"
        )
        command = [*bed.prefix, TORCH, "-m", "torch.distributed.run", *options, "sh", "-c", rank]
        env = bed.env | {"SLURMD_NODENAME": name}
        agents.append(
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        )
    (out, err), (other, _) = (agent.communicate(timeout=200) for agent in agents)
    assert out and not other, err.decode()
    return json.loads(out), codes.read_text().split()


def test_a_rank_that_never_arrives_is_named_with_its_host(bed, check):
    report, codes = torchrun(bed, f"[ $RANK = 2 ] && exit; {check} --timeout 70", ranks=(1, 2))
    assert [(f["id"], f["summary"]) for f in report["findings"]] == [
        ("nccl-timeout", "Rank 2 on b never arrived.")
    ]
    assert (report["healthy"], report["exclude"], report["collective"]["joined"]) == ("a", "b", 2)
    assert len(codes) == 2 and set(codes) <= {"1", "143"} and "1" in codes


def test_the_full_level_holds_the_bandwidth_between_hosts_to_the_floor(bed, check):
    (policy := bed.folder / "policy.toml").write_text("[floors]\nnetwork_bus_rate = 1e12")
    report, codes = torchrun(bed, f"{check} --level full --timeout 200 --policy {policy}", (1, 1))
    run, (found,) = report["collective"], report["findings"]
    assert run["hosts"] == 2 and run["large_bytes"] > run["bytes"] and "1" in codes
    assert (found["id"], found["facts"]["measured"]) == ("underperforming", run["bus_rate"])


def test_a_slow_rank_is_found_by_pairing(bed, check):
    (site := bed.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(SLOW_RANK)
    for machine in bed.nodes.values():
        with open(machine.folder / "environment", "a") as environment:
            environment.write(f"PYTHONPATH=$PYTHONPATH:{site}\n")
    report, codes = torchrun(bed, f"{check} --timeout 200", ranks=(2, 2))
    (found,) = report["findings"]
    assert (found["id"], found["hosts"], report["verdict"]) == ("underperforming", "b", "degraded")
    assert found["summary"].startswith("Rank 2 on b") and codes == ["0"] * 4


def test_under_srun_a_rank_that_fails_its_own_check_fails_every_rank(bed, check, slurm):
    bed.nodes["b"].set(0, corrupt_offset=4096)
    script = f"{check} --timeout 200; echo $? >> {bed.folder}/srun-codes"
    report = json.loads(bed.run("srun", "-N2", "env", "MASTER_ADDR=127.0.0.1", "sh", "-c", script))
    assert [(f["id"], f["hosts"]) for f in report["findings"]] == [("memory-corruption", "b")]
    assert (bed.folder / "srun-codes").read_text().split() == ["1", "1"]


def test_under_srun_the_ranks_of_each_node_share_a_gpu(bed, slurm):
    run = bed.on_its_node("run", "$SLURMD_NODENAME", "-m gpudoctor run --timeout 100")
    script = "echo $SLURM_PROCID $SLURM_LOCALID $GPUDOCTOR_LOCAL_RANK $CUDA_VISIBLE_DEVICES"
    said = bed.run("srun", "-N2", "-n4", run, "--ranks", "1,1", "--", "sh", "-c", script)
    expected = [
        f"{rank} 0 {rank % 2} {bed.nodes[node].uuid(1)}" for rank, node in enumerate("aabb")
    ]
    assert sorted(said.splitlines()) == expected
