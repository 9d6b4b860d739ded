"""RDMA ports against a policy, and on trees that were recorded on a real machine."""

import json

import pytest

from tests.support.driving import ROOT
from tests.support.node import Node, look, subjects

slow = pytest.mark.slow
DOWN, DEGRADED, ERROR = "rdma-port-down", "rdma-degraded", "rdma-error"


@slow
def test_a_policy_is_learned_from_the_rails_and_then_holds(machine):
    node = Node(machine)
    node.storage("mlx5_9", rate=200)
    learned = machine.run("policy", "--level", "passive").out
    assert "\nrdma_ports = 4 " in learned and "\nrdma_rate = 400 " in learned
    (file := machine.folder / "learned.toml").write_text(learned)
    assert look(machine, "--policy", file).faults == {}
    node.port("mlx5_0", rate=200)
    assert look(machine, "--policy", file).faults == {DEGRADED: "error"}
    assert machine.run("policy", "--level", "passive").code == 1


@slow
@pytest.mark.parametrize(
    ("tree", "alone", "by_policy"),
    [
        ("good", [], {}),
        ("ipoib-down", [], {}),
        ("all-at-half-rate", [], {DEGRADED: "error"}),
        ("two-stuck-in-init", ["mlx5_6:1", "mlx5_8:1"], {DOWN: "error"}),
    ],
)
def test_a_real_dgx(machine, tree, alone, by_policy):
    trees = json.loads((ROOT / "tests/fixtures/infiniband-dgx-a100.json").read_text())["trees"]
    for path, text in trees[tree].items():
        machine.write(f"/sys/bus/pci/devices/{path}", text)
    run = look(machine)
    assert (sorted(subjects(run)), run.code) == (alone, int(bool(alone)))
    assert run.report["checks"]["rdma"] == ("failed" if alone else "passed")
    (policy := machine.folder / "dgx.toml").write_text("[expect]\nrdma_ports=8\nrdma_rate=200\n")
    assert look(machine, "--policy", policy).faults == by_policy
