import platform
import shutil

import pytest

from tests.system.guest.image import PROGRAMS, kernel_release, run_in_guest

SECOND = [f"tests/system/guest/test_{name}.py" for name in ("heal", "sleep_and_hangs", "upgrade")]
HALVES = {
    "first": " ".join(["tests/system/guest", *(f"--ignore={file}" for file in SECOND)]),
    "second": " ".join(SECOND),
}


@pytest.mark.parametrize("half", HALVES)
def test_the_repairs_against_a_real_kernel(require, tmp_path, half):
    require(platform.machine() == "x86_64", "an x86-64 machine")
    for program in PROGRAMS:
        require(shutil.which(program), f"{program}; .ci/run lists the packages")
    require(kernel_release(), "linux-headers-amd64")
    status, log = run_in_guest(tmp_path, HALVES[half])
    print(log)
    assert status == 0
