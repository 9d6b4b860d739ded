from gpudoctor.model.node import HostHardware, MemoryErrors
from tests.support.rules import judges


@judges("host-hardware-error")
def test_a_dimm_has_failed(evidence, gpu):
    evidence.host.hardware = HostHardware([MemoryErrors("CPU0_A1", 1)])
    yield
    evidence.host.hardware = HostHardware([], {"nvme0": "resetting"})
