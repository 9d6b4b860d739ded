"""RDMA ports against a policy, and on trees that were recorded on a real machine."""

import json

import pytest

from tests.support.driving import ROOT
from tests.support.node import Node, look, subjects
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
DOWN, DEGRADED, ERROR = "rdma-port-down", "rdma-degraded", "rdma-error"


@slow
@fires(DEGRADED)
def test_only_a_policy_faults_ports_that_are_all_slow(machine):
    node = Node(machine)
    for name in node.devices:
        node.port(name, rate=200)
    assert look(machine).faults == {}
    assert look(machine, *node.policy(rdma_rate=400)).faults == {DEGRADED: "error"}
    return look(machine, *node.policy(rdma_ports=4, rdma_rate=400))


@slow
@pytest.mark.parametrize("rails", [0, 3])
@fires(DOWN)
def test_a_storage_port_hides_no_missing_rail_from_a_policy(machine, rails):
    node = Node(machine, rails=rails)
    node.storage("mlx5_9")
    run = look(machine, *node.policy(rdma_ports=4))
    assert run.finding(DOWN)["facts"] == {"expected": 4, "found": rails or 1}
    return run


@slow
@pytest.mark.parametrize("flat", [False, True])
@fires(DOWN)
def test_nor_does_an_ethernet_card_behind_a_gpus_switch(machine, flat):
    node = Node(machine, flat=flat)
    node.storage("mlx5_9", beside=0, model="MT4125", layer="Ethernet", rate=100)
    node.port("mlx5_2", "DOWN")
    run = look(machine, *node.policy(rdma_ports=4, rdma_rate=400))
    assert subjects(run) == ["mlx5_2:1"]
    return run


@slow
@spares(DOWN)
def test_a_policy_counts_a_rail_of_another_model_or_with_the_default_route(machine):
    node = Node(machine, rails=3)
    node.storage("mlx5_9", beside=3, model="MT4131")
    node.default_route("if_mlx5_0")
    return look(machine, *node.policy(rdma_ports=4, rdma_rate=400))


@slow
@spares(DOWN)
def test_a_policy_says_that_a_card_is_uncabled(machine):
    node = Node(machine)
    node.port("mlx5_3", "DOWN")
    return look(machine, *node.policy(rdma_ports=3))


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
