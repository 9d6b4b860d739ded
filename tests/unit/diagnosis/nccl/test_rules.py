from gpudoctor.model.nccl import Attempt, Nccl, NcclRank
from gpudoctor.text.units import GIB, MIB
from tests.support.rules import judges


def attempt(outcome, code=None, **settings):
    ranks = [NcclRank(number, f"GPU-{number:08x}", outcome, code=code) for number in range(2)]
    return Attempt(ranks, settings, outcome == "ready", seconds=30, start_seconds=2)


def ran(evidence, *attempts):
    evidence.nccl = Nccl([gpu.uuid for gpu in evidence.gpus], library="libnccl.so.2")
    evidence.nccl.attempts = list(attempts)


@judges("nccl-p2p-broken")
def test_a_cure_and_a_plain_second_run(evidence, gpu):
    ran(evidence, attempt("waiting"), attempt("waiting"), attempt("ready", NCCL_P2P_DISABLE="1"))
    yield
    evidence.nccl.attempts[1] = attempt("ready")


@judges("shm-too-small")
def test_a_small_shm_and_a_large_one(evidence, gpu):
    ran(evidence, attempt("failed"), attempt("failed"), attempt("ready", NCCL_SHM_DISABLE="1"))
    evidence.nccl.shm_free = 64 * MIB
    yield
    evidence.nccl.shm_free = 64 * GIB


@judges("nccl-network")
def test_a_bad_interface_with_nccl_and_without(evidence, gpu):
    ran(evidence, attempt("ready"))
    evidence.nccl.bad_interfaces = "=nosuch0"
    yield
    evidence.nccl.library = None


@judges("nccl-timeout")
def test_a_hang_that_repeats_and_one_with_no_time_to(evidence, gpu):
    ran(evidence, attempt("waiting"), attempt("waiting"))
    yield
    evidence.nccl.attempts.pop()


@judges("nccl-failed")
def test_a_wrong_sum_and_a_refused_layout(evidence, gpu):
    ran(evidence, attempt("wrong"))
    yield
    evidence.nccl.layout[1] = gpu.uuid
    evidence.nccl.attempts = [attempt("failed", code=5)]


@judges("nccl-duplicate-gpu")
def test_a_shared_gpu_in_a_plan_and_in_a_run_that_passed(evidence, gpu):
    evidence.nccl = Nccl([gpu.uuid, gpu.uuid])
    yield
    evidence.nccl.attempts = [attempt("ready")]


@judges("mig-nccl-unsupported")
def test_two_instances_and_one(evidence, gpu):
    evidence.nccl = Nccl(["MIG-1", "MIG-2"])
    yield
    evidence.nccl.layout.pop()
