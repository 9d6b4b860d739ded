"""A real dkms builds a stand-in module in a private root. Nothing is ever loaded."""

import shutil
import subprocess

import pytest

from tests.support.install import RUNNING, distribution, kernel
from tests.system.guest.image import kernel_release

CONFIGURATION = """\
PACKAGE_NAME=nvidia
PACKAGE_VERSION={}
BUILT_MODULE_NAME[0]=nvidia
DEST_MODULE_LOCATION[0]=/updates/dkms
AUTOINSTALL=yes
"""
SOURCE = '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nint version = {};\n'


class Dkms:
    def __init__(self, machine, release):
        self.machine, self.sources = machine, machine.root / "usr/src"
        distribution(machine, "debian")
        kernel(machine, release)
        machine.link(f"/lib/modules/{release}/build", f"/usr/src/linux-headers-{kernel_release()}")
        (machine.root / "var/lib/dkms").mkdir(parents=True)

    def add(self, version, value="1"):
        folder = self.sources / f"nvidia-{version}"
        folder.mkdir(parents=True)
        (folder / "dkms.conf").write_text(CONFIGURATION.format(version))
        (folder / "Makefile").write_text("obj-m := nvidia.o\n")
        (folder / "nvidia.c").write_text(SOURCE.format(value))
        assert self.run(f"dkms add nvidia/{version} --sourcetree {self.sources}").returncode == 0

    def run(self, command):
        """In a mount namespace, where the folders that DKMS writes to are the fake machine's."""
        folders = ("/var/lib/dkms", "/lib/modules")
        mounts = [f"mount --bind {self.machine.root}{one} {one}" for one in folders]
        script = " && ".join([*mounts, command.removeprefix("sudo ")])
        return subprocess.run(
            ["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True
        )


@pytest.fixture(autouse=True)
def tools_for_building(require):
    require(shutil.which("dkms"), "dkms; .ci/run lists the packages")
    require(kernel_release(), "linux-headers-amd64")


def test_a_failed_build_is_quoted(machine):
    dkms = Dkms(machine, RUNNING)
    dkms.add("550.54", value="GONE_FROM_THIS_KERNEL")
    assert "Bad return status" in dkms.run(f"dkms build nvidia/550.54 -k {RUNNING}").stderr
    machine.without_driver()
    run = machine.check()
    assert run.faults == {"driver-build-failed": "error", "driver-not-loaded": "error"}
    (seen,) = run.finding("driver-build-failed")["seen"]
    assert seen.startswith("/var/lib/dkms/nvidia/550.54/build/make.log says:")
    assert "error:" in seen and "GONE_FROM_THIS_KERNEL" in seen


def test_the_commands_for_the_next_boot_cure_a_stale_tree(machine):
    newer = "99.1.0-2-amd64"
    dkms = Dkms(machine, newer)
    kernel(machine, RUNNING, "updates/dkms/nvidia.ko")
    dkms.add("535.1")
    dkms.add("550.54")
    shutil.rmtree(dkms.sources / "nvidia-535.1")
    assert dkms.run(f"dkms autoinstall -k {newer}").returncode != 0
    for command in machine.check("--level", "passive").finding("next-boot-no-driver")["commands"]:
        done = dkms.run(command)
        assert done.returncode == 0, done
    assert machine.check("--level", "passive").faults == {}
