from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE
from gpudoctor.model.watch import Growth, Watched, WatchEvidence
from gpudoctor.text.units import GIB, MIB
from tests.support.evidence import hold, paste
from tests.support.rules import judges
from tests.unit.logs.samples import oom


@judges("ghost-memory")
def test_a_dead_process_and_a_live_one(evidence, gpu):
    hold(gpu, 81, 8000, state="gone")
    yield
    gpu.clients[0].state = "live"


@judges("gpu-occupied", "info")
def test_a_job_and_a_desktop(evidence, gpu):
    hold(gpu, 81, 400)
    yield
    gpu.clients[0].kind = "graphics"


@judges("exclusive-mode-busy", "info")
def test_one_process_and_an_mps_client(evidence, gpu):
    hold(gpu, 81, 400)
    gpu.compute_mode = COMPUTE_EXCLUSIVE
    yield
    gpu.clients[0].kind = "mps"


@judges("out-of-memory")
def test_too_small_a_card_and_a_taken_one(evidence, gpu):
    evidence.request.min_free = 200 * GIB
    yield
    for each in evidence.gpus:
        hold(each, 81, 8000)


@judges("memory-fragmentation")
def test_much_unused_and_too_little_for_the_request(evidence, gpu):
    paste(evidence, oom(3, 24, 1, 15, 7.5, own=23))
    yield
    paste(evidence, oom(9, 24, 1, 15, 7.5, own=23))


@judges("stray-context", "warning")
def test_a_context_on_gpu_0_and_a_model_split_across_two(evidence, gpu):
    for rank, each in enumerate(evidence.gpus):
        hold(each, 81 + rank, 8000, job=80, rank=rank)
    hold(gpu, 82, 500, job=80, rank=1)
    yield
    gpu.clients[1].memory = 6000 * MIB


@judges("memory-imbalance", "info")
def test_a_heavier_rank_and_an_unrelated_job(evidence, gpu):
    hold(gpu, 81, 9000, job=80, rank=0)
    hold(evidence.gpus[1], 82, 4000, job=80, rank=1)
    yield
    gpu.clients[0].job = 70


@judges("memory-leak", "warning")
def test_growth_and_none(evidence, gpu):
    evidence.watch = WatchEvidence(
        Watched(60, 300), growth=[Growth(7, "python", 0, 1e8, 50, 10**10)]
    )
    yield
    evidence.watch.growth = []
