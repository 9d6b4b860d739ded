from gpudoctor.model.gpu import NvLinks
from gpudoctor.model.request import Policy
from tests.support.rules import judges


@judges("policy-mismatch")
def test_another_driver_than_the_policys(evidence, gpu):
    evidence.driver.version, evidence.request.policy = "580.95.05", Policy(driver="58")
    yield
    evidence.request.policy.driver = "580"


@judges("gpu-missing")
def test_fewer_than_the_policys_on_the_node_and_in_a_job(evidence, gpu):
    evidence.request.policy = Policy(gpus=8)
    yield
    evidence.host.slurm_job = True


@judges("nvlink-error")
def test_fewer_links_than_the_policys_and_just_enough(evidence, gpu):
    evidence.request.policy = Policy(nvlinks=2)
    yield
    for one in evidence.gpus:
        one.nvlinks = NvLinks([0, 1], [], 0.0)
