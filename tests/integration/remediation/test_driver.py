"""--reload-driver, and starting Fabric Manager. tests/system/guest has the real kernel."""

import os
import shutil

import pytest

from tests.support.machine import FAKES
from tests.support.tools import KERNEL

slow = pytest.mark.slow
NEW = "590.44.01"
MANAGER = "nvidia-fabricmanager.service"
UNLOADS = ["rmmod nvidia_drm", "rmmod nvidia_modeset", "rmmod nvidia_uvm", "rmmod nvidia"]
LOADS = [f"modprobe nvidia{end}" for end in ("", "_uvm", "_modeset", "_drm")]


def load(machine, tools, name, on, users=0, **file):
    with open(machine.root / "proc/modules", "a") as modules:
        modules.write(f"{name} 1 0 - Live 0x0\n")
    machine.write(f"/sys/module/{on}/holders/{name}")
    machine.write(f"/sys/module/{name}/refcnt", str(users))
    tools.module(name, name.replace("_", "-"), **{"version": NEW, **file})


@pytest.fixture
def upgraded(machine, tools):
    """New libraries and module files, under the old modules."""
    library = shutil.copy(FAKES / "libnvidia-ml.so.1", machine.folder / f"libnvidia-ml.so.{NEW}")
    machine.install("libnvidia-ml.so.1", library)
    machine.set(fail_nvmlInitWithFlags=18, fail_cuInit=803, driver=NEW)
    machine.write("/sys/module/nvidia/refcnt", "0")
    tools.module("nvidia", "nvidia", version=NEW)
    for name, on in (("uvm", "nvidia"), ("modeset", "nvidia"), ("drm", "nvidia_modeset")):
        load(machine, tools, f"nvidia_{name}", on)


def fabric_manager(tools, version=NEW, **unit):
    tools.unit(MANAGER, **unit)
    tools.replace("nv-fabricmanager", f"echo 'Fabric Manager version is : {version}'")


def test_plain_fix_cures_a_mismatch_with_the_daemons_in_order(machine, tools, upgraded):
    fabric_manager(tools)
    tools.unit("nvidia-persistenced.service")
    tools.unit("nvidia-dcgm.service")
    run = machine.run("fix", "--yes")
    dcgm, persistenced, manager = (
        f"-- nvidia-{n}.service" for n in ("dcgm", "persistenced", "fabricmanager")
    )
    assert tools.changes == [
        *(f"systemctl stop {unit}" for unit in (dcgm, persistenced, manager)),
        *UNLOADS,
        *LOADS,
        *(f"systemctl start {unit}" for unit in (persistenced, manager, dcgm)),
    ], run.text
    assert run.code == 0 and "CUDA works" in run.out
    assert "MIG instances, power limits" in run.text


OBSTACLES = {
    "A display or the console": lambda machine, tools: machine.write(
        "/sys/module/nvidia_drm/refcnt", "1"
    ),
    "nvidia_fs is in use": lambda machine, tools: load(
        machine, tools, "nvidia_fs", "nvidia", users=2
    ),
    "was built for kernel 1.0": lambda machine, tools: load(
        machine, tools, "gdrdrv", "nvidia", kernel="1.0"
    ),
    f"is version 1.2, but the libraries are {NEW}": lambda machine, tools: tools.module(
        "nvidia_drm", "nvidia-drm", version="1.2"
    ),
    "nvidia_modeset might not load": lambda machine, tools: (
        machine.folder / "settings/depends.nvidia_modeset"
    ).unlink(),
    "is unsigned": lambda machine, tools: machine.write(
        "/sys/kernel/security/lockdown", "none [integrity]"
    ),
    "Fabric Manager's version is 580.95.05": lambda machine, tools: fabric_manager(
        tools, "580.95.05"
    ),
    "held by a process that cannot be found": lambda machine, tools: machine.write(
        "/sys/module/nvidia/refcnt", "9"
    ),
    "The same version": lambda machine, tools: machine.write("/sys/module/nvidia/version", NEW),
}


@slow
@pytest.mark.parametrize("reason", OBSTACLES)
def test_it_refuses_before_touching_anything(machine, tools, upgraded, reason):
    OBSTACLES[reason](machine, tools)
    run = machine.run("fix", "--reload-driver", "--yes", "--stop-holders")
    assert (run.code, tools.changes) == (1, [])
    assert reason in run.text


@slow
@pytest.mark.parametrize(
    ("name", "reason"), [("python", "may be someone's job"), ("Xorg", "display server")]
)
def test_holders_come_from_proc_and_yes_ends_none(machine, tools, upgraded, name, reason):
    machine.set(fail_cuInit=0)
    job = machine.job(name=name)
    run = machine.run("fix", "--yes", "--stop-holders")
    assert (run.code, tools.changes, job.process.poll()) == (1, [], None)
    assert reason in run.text


@slow
def test_a_third_partys_module_has_its_own_version_and_parameters_are_kept(
    machine, tools, upgraded
):
    load(machine, tools, "nvidia_fs", "nvidia", version="2.20")
    registry = "ResmanDebugLevel: 4294967295\nGone: 1\nEnableMSI: 1\n"
    registry += 'RegistryDwords: ""\nExcludedGpus: "a b"\n'
    machine.write("/proc/driver/nvidia/params", registry)
    machine.write("/etc/modprobe.d/site.conf", "options nvidia NVreg_EnableMSI=0\n")
    with open(machine.folder / "settings/modinfo.nvidia.ko", "a") as info:
        for name in ("ResmanDebugLevel", "EnableMSI", "RegistryDwords", "ExcludedGpus"):
            info.write(f"parm:           NVreg_{name}:int\n")
    assert machine.run("fix", "--yes").code == 0
    assert 'modprobe nvidia NVreg_ResmanDebugLevel=-1 NVreg_ExcludedGpus="a b"' in tools.changes
    assert tools.changes[-1] == "modprobe nvidia_fs"


@slow
def test_modules_that_go_and_come_back_by_themselves(machine, tools, upgraded):
    tools.before("rmmod nvidia_drm", "/bin/sed -i /^nvidia_drm/d $ROOT/proc/modules; exit 1")
    back = "echo 'nvidia_uvm 1 0 - Live 0x0' >>$ROOT/proc/modules"
    tools.before("rmmod nvidia", f"/bin/rm $SETTINGS/before.rmmod.nvidia; {back}; exit 1")
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (0, [*UNLOADS, *UNLOADS[2:], *LOADS]), run.text


@slow
def test_an_unload_that_fails_half_way_is_described(machine, tools, upgraded):
    tools.before("rmmod nvidia", "echo 'Module nvidia is in use' >&2; exit 1")
    run = machine.run("fix", "--yes")
    assert run.code == 1 and not set(LOADS) & set(tools.changes)
    assert "nvidia is now loaded, at version 580.95.05. nvidia_uvm is now NOT loaded." in run.text
    assert f"  sudo {machine.folder}/bin/modprobe nvidia_drm\n" in run.out


@slow
def test_a_stale_initramfs_is_named(machine, tools):
    file = machine.root / f"lib/modules/{KERNEL}/updates/nvidia.ko"
    machine.write(f"/boot/initrd.img-{KERNEL}")
    os.utime(machine.root / f"boot/initrd.img-{KERNEL}", (0, 0))
    machine.write(str(file.relative_to(machine.root)))
    machine.write("/sys/module/nvidia/refcnt", "0")
    machine.write("/sys/module/nvidia/holders/nvidia_uvm")
    tools.replace("update-initramfs", "")
    tools.replace("lsinitramfs", "echo usr/lib/modules/x/nvidia.ko.zst")
    run = machine.run("fix", "--reload-driver", "--yes")
    assert run.code == 0 and "Rebuild it with `sudo update-initramfs -u`." in run.text


def test_plain_fix_starts_fabric_manager_and_waits_for_the_fabric(machine, tools):
    machine.set(fail_cuInit=802, fabric_state=2)
    fabric_manager(tools, "580.95.05", state="inactive")
    later = "/bin/sleep 4; echo 3 >$SETTINGS/fabric_state; /bin/rm $SETTINGS/fail.cuInit"
    tools.before(f"start {MANAGER}", f"({later}) &")
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (0, [f"systemctl start -- {MANAGER}"]), run.text


@pytest.mark.parametrize(("version", "state"), [("570.1", "inactive"), ("580.95.05", "active")])
def test_not_one_of_another_version_or_one_that_runs(machine, tools, version, state):
    machine.set(fail_cuInit=802)
    fabric_manager(tools, version, state=state)
    assert (machine.run("fix", "--yes").code, tools.changes) == (1, [])


def test_a_refused_reload_of_the_driver_does_not_drop_that_of_uvm(machine, tools):
    load(machine, tools, "nvidia_drm", "nvidia", users=1)
    run = machine.run("fix", "--reload-driver", "--reset-uvm", "--yes")
    assert (run.code, tools.changes[0]) == (1, "rmmod nvidia_uvm") and "Refused: " in run.out
