"""Scenarios on eight fake GPUs, which take too long for `make test`."""

import pytest

from tests.integration.scenarios.test_deep import FULL
from tests.integration.scenarios.test_nccl import blamed
from tests.support.scenario import fires


@fires("nccl-failed")
@pytest.mark.parametrize(("bad", "words"), [([2, 7], "one pair"), ([5], "one GPU")])
def test_among_eight_the_culprit_is_found(machine, bad, words):
    machine.nccl(gpus=8, bad=bad, fault="error", message="Cuda failure 217")
    run = machine.check("--timeout", "120")
    assert blamed(run, "nccl-failed") == bad
    assert words in run.says("nccl-failed")
    assert [g["index"] for g in run.report["gpus"] if g["verdict"] != "healthy"] == bad
    return run


@fires("underperforming", "warning")
def test_one_slow_gpu_among_eight_is_measured_again(machine):
    machine.gpus(8)
    machine.set(6, memory_rate=2300)
    run = machine.check(*FULL)
    assert "2,300 GB/s, which is 72% of its siblings' 3,200 GB/s" in run.says("underperforming")
    assert [gpu["index"] for gpu in run.finding("underperforming")["gpus"]] == [6]
    units = [unit for _, unit in machine.calls("cuMemHostAlloc")]
    assert units.count(6) == 2 * units.count(0)
    return run


@fires("nccl-timeout")
def test_one_pair_that_hangs(machine):
    machine.nccl(gpus=8, bad=[1, 4], fault="hang")
    run = machine.check("--timeout", "120")
    assert blamed(run, "nccl-timeout") == [1, 4]
    return run


@fires("nccl-p2p-broken")
def test_a_hang_that_only_turning_off_p2p_cures(machine):
    machine.nccl(gpus=8, bad=[3, 4], fault="hang", cure="NCCL_P2P_DISABLE")
    run = machine.check("--timeout", "120")
    assert blamed(run, "nccl-p2p-broken") == [3, 4]
    assert run.finding("nccl-p2p-broken")["commands"] == ["export NCCL_P2P_DISABLE=1"]
    return run


@fires("nccl-p2p-broken")
def test_a_peer_copy_that_hangs_does_not_stop_the_other_pairs(machine):
    machine.gpus(2)
    machine.set(0, hang_cuMemcpyPeer=1)
    run = machine.check(*FULL)
    assert [copy["outcome"] for copy in run.report["evidence"]["peers"]] == ["hung", "passed"]
    return run
