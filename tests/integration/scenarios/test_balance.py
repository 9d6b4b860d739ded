"""Real processes, with real ancestry and rank variables, on fake GPUs."""

import pytest

from tests.support.driving import GIB
from tests.support.scenario import fires, spares

slow = pytest.mark.slow

BUSY = {"gpu_occupied": "info"}


def launch(machine, *ranks, gpus=None):
    machine.gpus(gpus or len(ranks))
    machine.ranks(*ranks)
    return machine.check("--level", "passive")


@slow
@fires("stray-context", "warning", **BUSY)
def test_every_rank_has_a_context_on_gpu_0(machine):
    run = launch(machine, "0:6000", "1:6000,0:0", "2:6000,0:0")
    assert "1,024 MiB of GPU 0 could be won back from 2 stray contexts" in run.says("stray-context")
    assert "Rank 2 (PID" in run.says("stray-context")
    assert run.finding("stray-context")["confidence"] == "confirmed"
    return run


@slow
@fires("stray-context", "warning", **BUSY)
def test_a_checkpoint_loaded_onto_gpu_0(machine):
    run = launch(machine, "0:8000", "1:8000,0:2000")
    assert run.finding("stray-context")["advice"].startswith("Give torch.load map_location")
    return run


@fires("stray-context", "warning", **BUSY)
def test_a_ranks_worker_on_gpu_0(machine):
    run = launch(machine, "0:6000+0:0", "1:6000+0:0")
    assert "512 MiB of GPU 0" in run.says("stray-context") and "A worker" in run.says(
        "stray-context"
    )
    return run


@slow
@fires("memory-imbalance", "info", **BUSY)
def test_one_process_across_gpus(machine):
    run = launch(machine, "0:9000,1:4000,2:4000", gpus=3)
    assert "between 4,512 MiB and 9,512 MiB on each" in run.says("memory-imbalance")
    return run


@slow
@fires("memory-imbalance", "info", **BUSY)
def test_a_heavier_first_rank(machine):
    run = launch(machine, "0:9000", "1:6000", "2:6000")
    assert "rank 0" in run.says("memory-imbalance") and "3,000 MiB" in run.says("memory-imbalance")
    return run


@slow
@spares("stray-context", "memory-imbalance", **BUSY)
def test_balanced_ranks_with_workers_of_their_own(machine):
    return launch(machine, "0:6000+0:0", "1:6100+1:0")


@slow
@spares("stray-context", "memory-imbalance", **BUSY)
def test_two_ranks_on_one_gpu_and_one_on_another(machine):
    return launch(machine, "0:3000", "0:3000", "1:3000", gpus=2)


@slow
@spares("memory-imbalance", **BUSY)
def test_a_larger_card_that_holds_more(machine):
    machine.set(0, total=40 * GIB)
    return launch(machine, "0:20000", "1:9000")


@slow
@spares("stray-context", "memory-imbalance", **BUSY)
def test_unrelated_jobs(machine):
    machine.gpus(2)
    for layout in ("0:9000", "1:3000", "0:0"):
        machine.ranks(layout)
    return machine.check("--level", "passive")


@slow
@spares("memory-imbalance", **BUSY)
def test_two_notebooks_of_one_server_that_started_together(machine):
    machine.gpus(2)
    machine.job(gpu=0, mib=9000)
    machine.job(gpu=1, mib=3000)
    return machine.check("--level", "passive")
