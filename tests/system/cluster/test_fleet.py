"""`fleet` over a real sshd and a real Slurm, with other fake GPUs on each node."""

import subprocess

import pytest

from tests.support.driving import COMMAND, Driver

NAMES = [f"gpu{number}" for number in range(1, 9)]


@pytest.fixture(scope="module")
def cluster(bed):
    nodes = {name: bed.node(name) for name in NAMES}
    for faulty in ("gpu2", "gpu3"):
        nodes[faulty].set(1, ecc_uncorrected=4)
    nodes["gpu4"].set(driver="575.57.08")
    mishaps = {
        "gpu1": "echo 'Welcome {to} this node: {\"motd\": 1}'",
        "gpu5": "exec sleep 300",
        "gpu6": "echo 'Segmentation fault'; exit 0",
        "gpu7": "exec no-such-gpudoctor",
        "gpu8": "unset LD_PRELOAD; exec cat /dev/zero",
    }
    for name, line in mishaps.items():
        with open(nodes[name].folder / "environment", "a") as environment:
            environment.write(f"{line}\n")
    ssh = bed.start_sshd({name: f"127.0.0.1{name[-1]}" for name in NAMES})
    bed.start_slurm()
    node = "${SLURMD_NODENAME:-gpu$(echo $SSH_CONNECTION | cut -d' ' -f3 | tail -c2)}"
    return ssh, bed.on_its_node("gpudoctor", node, "-m gpudoctor")


def assert_each_comes_out_right(run, dead):
    report = run.report
    reasons = {
        node["host"]: node["reason"] for node in report["nodes"] if node["verdict"] == "unknown"
    }
    expected = {
        "gpu5": "no answer within",
        "gpu6": "Segmentation fault",
        "gpu7": "--remote-command",
        "gpu8": "over 8 MiB",
        **dead,
    }
    assert reasons.keys() == expected.keys(), reasons
    assert all(words in reasons[host] for host, words in expected.items()), reasons
    assert (run.code, run.finding("ecc-uncorrectable")["hosts"]) == (1, "gpu[2-3]")


def test_over_ssh(bed, cluster):
    ssh, remote = cluster
    options = ("--hosts", "gpu[1-8],dead1", "--ssh-options", ssh, "--remote-command", remote)
    run = Driver(bed.env).run(
        "fleet", *options, "--timeout", 15, "--format", "json", prefix=bed.prefix
    )
    assert_each_comes_out_right(run, {"dead1": "unreachable"})
    assert (run.report["healthy"], run.report["exclude"]) == ("gpu[1,4]", "dead1,gpu[2-3,5-8]")
    assert run.report["odd"] == [
        {"hosts": "gpu4", "what": "driver", "value": "575.57.08", "usual": "580.95.05"}
    ]


def test_arguments_reach_the_node_as_they_are(bed, cluster):
    ssh, remote = cluster
    awkward = bed.folder / "it's a $(file); %h"
    options = ("--hosts", "gpu1", "--ssh-options", ssh, "--remote-command", remote)
    run = Driver(bed.env).run(
        "fleet", *options, "--", "--report", f"line:{awkward}", prefix=bed.prefix
    )
    assert run.code == 0 and awkward.read_text().startswith("healthy: 2 GPUs")


def test_through_slurm_with_a_node_that_dies_in_the_allocation(bed, cluster):
    options = f"--slurm --remote-command {cluster[1]} --timeout 15 --format json"
    fleet = f"{' '.join(COMMAND)} fleet {options}"
    script = f"kill -9 $(cat /run/gpu4.pid); exec {fleet}"
    run = Driver(bed.env).finish(
        subprocess.Popen(
            [
                *bed.prefix,
                "salloc",
                "--quiet",
                "--no-kill",
                "-N8",
                "--gres=gpu:2",
                "sh",
                "-c",
                script,
            ],
            env=bed.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    )
    assert_each_comes_out_right(run, {"gpu4": ""})
    assert run.report["healthy"] == "gpu1"
