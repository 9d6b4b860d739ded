"""Why the driver is not loaded, and whether the next boot will have one."""

import pytest

from tests.support.install import DKMS_MODULE, NEWER, RUNNING, TREE, distribution, dkms, kernel
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
PASSIVE = ("--level", "passive")
EFI = "/sys/firmware/efi/efivars"
ERROR = "nvidia/nv-mmap.c:313:13: error: assignment of read-only member 'vm_flags'"
LOG = f"cc -Werror=format -c nv.c\nnv.c:9: warning: unused\n{ERROR}\nmake[2]: *** [nv.o] Error 1"


def unloaded(machine, name="debian", like=""):
    machine.without_driver()
    machine.remove("/sys/module/nvidia")
    distribution(machine, name, like)


def upgraded(machine, name="ubuntu"):
    """It runs well, and has a newer kernel without the module."""
    distribution(machine, name)
    kernel(machine, RUNNING, DKMS_MODULE, headers=True)
    kernel(machine, NEWER)
    dkms(machine)


@fires("driver-build-failed", driver_not_loaded="error")
def test_a_failed_build_is_quoted(machine):
    unloaded(machine)
    kernel(machine, RUNNING, headers=True)
    dkms(machine, RUNNING, LOG)
    run = machine.check()
    assert f"{TREE}/build/make.log says: {ERROR}" in run.says("driver-build-failed")
    assert run.finding("driver-not-loaded")["caused_by"] == "driver-build-failed"
    return run


@slow
@spares("driver-build-failed", driver_not_loaded="error")
@pytest.mark.parametrize(("failed_for", "log"), [(NEWER, LOG), (RUNNING, "  CC [M] nv.o")])
def test_another_kernels_failure_and_a_build_under_way(machine, failed_for, log):
    unloaded(machine)
    kernel(machine, RUNNING, headers=True)
    dkms(machine, failed_for, log)
    run = machine.check()
    assert run.finding("driver-not-loaded")["commands"][0] == f"sudo dkms autoinstall -k {RUNNING}"
    return run


@slow
@fires("driver-build-failed", driver_not_loaded="error")
@pytest.mark.parametrize(
    ("name", "like", "command"),
    [
        ("linuxmint", "ubuntu debian", f"sudo apt-get install linux-headers-{RUNNING}"),
        ("rocky", "rhel centos fedora", f"sudo dnf install kernel-devel-{RUNNING}"),
        ("endeavouros", "arch", "sudo pacman -S linux-zen-headers"),
    ],
)
def test_missing_headers(machine, name, like, command):
    unloaded(machine, name, like)
    kernel(machine, RUNNING)
    machine.write(f"/lib/modules/{RUNNING}/pkgbase", "linux-zen\n")
    dkms(machine)
    run = machine.check()
    assert run.finding("driver-build-failed")["commands"][0] == command
    return run


def secure_boot(machine, enrolled):
    unloaded(machine)
    kernel(machine, RUNNING, DKMS_MODULE)
    machine.write(f"{EFI}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", "\6\0\0\0\1")
    machine.write(f"{EFI}/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23", f"\6 a {enrolled} b")
    machine.write("/var/lib/dkms/mok.pub", "our key")


@slow
@fires("kernel-module-rejected", driver_not_loaded="error")
def test_a_key_that_is_not_enrolled(machine):
    secure_boot(machine, "the vendor's key")
    run = machine.check()
    assert "mokutil --import /var/lib/dkms/mok.pub" in run.says("kernel-module-rejected")
    return run


@slow
@spares("kernel-module-rejected", driver_not_loaded="error")
@pytest.mark.parametrize("how", ["enrolled", "not enforced", "signed by the distribution"])
def test_secure_boot_that_is_not_in_the_way(machine, how):
    secure_boot(machine, "our key" if how == "enrolled" else "")
    if how == "not enforced":
        machine.write("/sys/kernel/security/lockdown", "[none] integrity confidentiality\n")
    elif how != "enrolled":
        kernel(machine, RUNNING, "kernel/nvidia-580/nvidia.ko")


@slow
@pytest.mark.parametrize(("entry", "is_mixed"), [("md5sums", True), ("list", False)])
@pytest.mark.parametrize("fault", ["driver-not-loaded", "driver-library-mismatch"])
def test_two_installs_and_a_package_that_was_removed(machine, fault, entry, is_mixed):
    distribution(machine, "ubuntu")
    unloaded(machine) if fault == "driver-not-loaded" else machine.set(fail_nvmlInitWithFlags=18)
    machine.write("/usr/bin/nvidia-uninstall")
    machine.write(f"/var/lib/dpkg/info/nvidia-dkms-550-server.{entry}")
    machine.write("/var/lib/dpkg/info/nvidia-container-toolkit.md5sums")
    assert ("sudo nvidia-uninstall" in machine.check().says(fault)) == is_mixed


@fires("next-boot-no-driver", "warning")
def test_a_newer_kernel_without_the_module(machine):
    upgraded(machine)
    run = machine.check(*PASSIVE)
    assert run.finding("next-boot-no-driver")["commands"] == [
        f"sudo apt-get install linux-headers-{NEWER}",
        f"sudo dkms autoinstall -k {NEWER}",
    ]
    assert run.gpu()["verdict"] == "healthy"
    return run


def akmods(machine):
    machine.write("/usr/src/akmods/nvidia-kmod.latest")


def dkms_at_boot(machine):
    machine.link("/etc/systemd/system/multi-user.target.wants/dkms.service", "/dkms.service")


def pinned(machine):
    entry = f"Advanced options for Ubuntu>Ubuntu, with Linux {RUNNING}"
    machine.write("/etc/default/grub", "GRUB_DEFAULT=0\n")
    machine.write("/etc/default/grub.d/50-pin.cfg", f'GRUB_DEFAULT="{entry}"\n')


def saved(machine):
    machine.write("/etc/default/grub", "GRUB_DEFAULT=saved\n")
    machine.write(
        "/boot/grub2/grubenv", f"# GRUB Environment Block\nsaved_entry=3f2a-{RUNNING}\n###"
    )


def loaded_by_a_script(machine):
    machine.remove("/var/lib/dkms")
    kernel(machine, RUNNING)


def instead(release):
    def arrange(machine):
        machine.remove(f"/boot/vmlinuz-{NEWER}")
        kernel(machine, release)

    return arrange


LOOK_ALIKES = {
    "it has the module": lambda machine: kernel(machine, NEWER, "weak-updates/nvidia/nvidia.ko.xz"),
    "only its folder is left": lambda machine: machine.remove(f"/boot/vmlinuz-{NEWER}"),
    "it boots over the network": lambda machine: machine.remove(f"/boot/vmlinuz-{RUNNING}"),
    "a driver container": lambda machine: machine.write("/run/nvidia/driver/usr/bin/nvidia-smi"),
    "in a container": lambda machine: machine.container(),
    "DKMS at boot": lambda machine: (dkms_at_boot(machine), kernel(machine, NEWER, headers=True)),
    "an older kernel": instead("2.6.32-1-generic"),
    "a kernel for debugging": instead("99.1.0-1.el9.x86_64+debug"),
    **{one.__name__: one for one in (akmods, pinned, saved, loaded_by_a_script)},
}


@slow
@spares("next-boot-no-driver")
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_next_boot_that_is_safe(machine, name):
    upgraded(machine)
    LOOK_ALIKES[name](machine)
    return machine.check(*PASSIVE)


@slow
@fires("next-boot-no-driver", "warning")
@pytest.mark.parametrize("builder", [akmods, dkms_at_boot])
def test_a_build_at_boot_that_cannot_succeed(machine, builder):
    upgraded(machine, "fedora")
    builder(machine)
    machine.write(f"/var/cache/akmods/nvidia/550.54-1-for-{NEWER}.failed.log", LOG)
    return machine.check(*PASSIVE)


@slow
@fires("next-boot-no-driver", "info")
def test_a_default_that_cannot_be_followed(machine):
    upgraded(machine)
    machine.write("/etc/default/grub", 'GRUB_DEFAULT="1>2"  # by hand\n')


@slow
def test_no_reboot_is_advised_without_the_warning(machine, tools):
    upgraded(machine)
    machine.set(fail_nvmlInitWithFlags=18)
    warning = f"Before any reboot, see next-boot-no-driver: kernel {NEWER} has no NVIDIA module."
    assert machine.check().finding("driver-library-mismatch")["advice"].startswith(warning)
    assert machine.run("fix", "--reset-gpu", "0", "--yes").text.endswith(warning)


@slow
def test_ubuntus_ready_module_is_of_the_driver_that_runs_now(machine):
    distribution(machine, "ubuntu")
    kernel(machine, RUNNING, "kernel/nvidia-580srv-open/nvidia.ko")
    kernel(machine, NEWER)
    assert machine.check(*PASSIVE).finding("next-boot-no-driver")["commands"] == [
        f"sudo apt-get install linux-modules-nvidia-580-server-open-{NEWER}"
    ]
