"""Who has the memory, and what a job did with it."""

from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE
from gpudoctor.model.results import TorchResult
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.model.watch import Watched, WatchEvidence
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


@judges("cuda-fork")
def test_the_error_and_advice_about_it(evidence, gpu):
    paste(evidence, "RuntimeError: Cannot re-initialize CUDA in forked subprocess.")
    yield
    paste(evidence, "CUDA is initialized, so we must use the `spawn` start method.")


@judges("job-failed", "info")
def test_a_failure_and_a_job_that_was_told_to_stop(evidence, gpu):
    evidence.watch = WatchEvidence(Watched(9.0, 45, exit_code=143))
    yield
    evidence.watch.interrupted = True


@judges("torch-cpu-only")
def test_the_jobs_torch_and_our_own(evidence, gpu):
    evidence.request.python, evidence.torch = (
        "python",
        TorchBuild("python", True, version="2.4+cpu"),
    )
    yield
    evidence.request.python = None


@judges("torch-arch-unsupported")
def test_machine_code_for_an_older_chip_and_its_ptx(evidence, gpu):
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", True, version="2.4", cuda="12.4", architectures=["sm_80"])
    yield
    evidence.torch.architectures = ["compute_80"]


@judges("torch-failed")
def test_an_error_of_its_own_and_one_of_the_drivers(evidence, gpu):
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", True, version="2.4", cuda="12.4")
    gpu.test.torch = TorchResult("CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", wrong=False)
    yield
    gpu.test.torch.error = "Error 804: forward compatibility was attempted on non supported HW"
