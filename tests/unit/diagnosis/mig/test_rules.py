from gpudoctor.model.gpu import MigInstance, MigMode
from tests.support.rules import judges


@judges("mig-no-instances")
def test_no_instance_and_one(evidence, gpu):
    gpu.mig_mode, gpu.mig_count = MigMode(True, True), 0
    yield
    gpu.mig, gpu.mig_count = [MigInstance("MIG-1")], 1


@judges("mig-mode-pending", "warning")
def test_a_change_that_waits_and_one_that_is_made(evidence, gpu):
    gpu.mig_mode = MigMode(True, False)
    yield
    gpu.mig_mode.current = False
