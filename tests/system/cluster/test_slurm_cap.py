"""The cap and --dry-run under a real Slurm, whose nodes all get their health check at once."""

from shutil import which

import pytest

from tests.support.driving import wait_until

NAMES = [f"n{number}" for number in range(1, 7)]


class Cluster:
    def __init__(self, bed):
        self.bed, self.machines = bed, list(map(bed.node, NAMES))
        self.give_options("--dry-run")
        command = f"-m gpudoctor hook slurm $(/bin/cat {bed.folder}/options)"
        hook = bed.on_its_node("hook", "$SLURMD_NODENAME", command)
        bed.start_slurm(Prolog=hook, HealthCheckProgram=hook, HealthCheckInterval=5)

    def give_options(self, options):
        (draft := self.bed.folder / "draft").write_text(options)
        draft.replace(self.bed.folder / "options")

    @property
    def drained(self):
        return self.bed.run("sinfo", "-h", "-N", "-t", "drain", "-o", "%N").split()

    def count_that_said(self, words):
        logs = (machine.folder / "syslog" for machine in self.machines)
        return sum(log.exists() and words in log.read_text() for log in logs)


@pytest.fixture(scope="module")
def cluster(bed):
    return Cluster(bed)


def test_a_bad_rollout_drains_nothing_in_a_dry_run_and_then_only_the_cap(cluster, bed):
    for machine in cluster.machines:
        machine.write("/etc/gpudoctor/policy.toml", '[expect]\ndriver = "570.*"')
    wait_until(
        lambda: cluster.count_that_said("would drain: policy-mismatch - The driver") == 6, 60
    )
    assert bed.run("srun", "--gres=gpu:1", "echo", "ran") == "ran" and cluster.drained == []

    cluster.give_options("")
    wait_until(lambda: cluster.count_that_said("The cap of 2 is reached") >= 4, 60)
    assert bed.run("srun", "--gres=gpu:1", "echo", "ran") == "ran"
    first = cluster.drained
    assert len(first) == cluster.count_that_said("drained: ") == 2

    cluster.give_options("--max-nodes 1")  # lifting is allowed past the cap too
    for name in first:
        bed.nodes[name].remove("/etc/gpudoctor/policy.toml")
    wait_until(lambda: len(now := cluster.drained) == 1 and now[0] not in first, 60)
    wait_until(lambda: "gpudoctor-cap" not in bed.run("scontrol", "show", "reservation"))


def test_the_cap_holds_where_no_reservation_can_be_made(cluster, bed):
    # The pause lets every node count before any has drained itself.
    script = '[ "$1" != create ] || { /bin/sleep 2; echo denied >&2; exit 1; }'
    (scontrol := bed.folder / "scontrol").write_text(
        f'#!/bin/sh\n{script}\nexec {which("scontrol")} "$@"\n'
    )
    scontrol.chmod(0o755)
    for machine in cluster.machines:
        machine.remove("/etc/gpudoctor/policy.toml")
    wait_until(lambda: cluster.drained == [], 60)
    cluster.give_options(f"--scontrol {scontrol}")
    for machine in cluster.machines:
        (machine.folder / "syslog").unlink(missing_ok=True)
        machine.set(0, ecc_uncorrected=1)
    wait_until(lambda: cluster.count_that_said("drained: ecc") >= 2, 120)
    wait_until(lambda: len(cluster.drained) == 2, 60)
    wait_until(lambda: cluster.count_that_said("The cap of 2 is reached") >= 4, 60)
    assert cluster.count_that_said("drained: ecc") == 2
