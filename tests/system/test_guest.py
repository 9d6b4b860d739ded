import platform
import shutil

from tests.system.guest.image import PROGRAMS, kernel_release, run_in_guest


def test_the_repairs_against_a_real_kernel(require, tmp_path):
    require(platform.machine() == "x86_64", "an x86-64 machine")
    for program in PROGRAMS:
        require(shutil.which(program), f"{program}; .ci/run lists the packages")
    require(kernel_release(), "linux-headers-amd64")
    status, log = run_in_guest(tmp_path)
    print(log)
    assert status == 0
