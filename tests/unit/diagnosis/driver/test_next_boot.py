import re

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.install import DriverInstall, Kernel
from tests.support.evidence import healthy
from tests.support.rules import all_cases, judges


def with_a_bare_kernel(evidence):
    evidence.host.install = DriverInstall("debian", Kernel("6.1", "nvidia.ko"), Kernel("6.12", ""))


@judges("next-boot-no-driver", "warning")
def test_a_kernel_without_the_module_and_one_that_akmods_will_serve(evidence, gpu):
    with_a_bare_kernel(evidence)
    yield
    evidence.host.install.builder, evidence.host.install.builds_at_boot = "akmods", True


@pytest.mark.parametrize("fault", ["gpu-fell-off-bus", "driver-hung", "gpu-missing"])
def test_the_advice_to_reboot_carries_the_warning(fault):
    arrange = next(arrange for name, _, arrange in all_cases() if name == fault)
    evidence = healthy(2)
    next(arrange(evidence, evidence.gpus[0]))
    with_a_bare_kernel(evidence)
    advice = next(one.advice for one in diagnose(evidence).findings if one.id == fault)
    assert re.match("Before any reboot, see next-boot-no-driver.*[Rr]eboot", advice)
