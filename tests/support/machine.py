"""A fake machine: the files that the C fakes in tests/fakes read."""

import secrets
import shutil
import sys
import time
from pathlib import Path

from tests.support.driving import ROOT, Driver, clean_environment, wait_until

FAKES = ROOT / "build/fakes"
UVM_MAJOR = 239
NO_SUCH_PID = 4_194_305  # above any pid_max


class Machine(Driver):
    def __init__(self, folder):
        assert (FAKES / "host.so").exists(), "build the fakes first: make fakes"
        self.folder, self.root = folder, folder / "root"
        for name in ("settings", "contexts", "lib", "bin"):
            (folder / name).mkdir(parents=True)
        super().__init__(
            clean_environment()
            | {
                "FAKE_MACHINE": str(folder),
                "LD_PRELOAD": str(FAKES / "host.so"),
                "LD_LIBRARY_PATH": str(folder / "lib"),
                "PATH": str(folder / "bin"),
                "CUDA_HOME": str(folder),
                "GPUDOCTOR_STATE": "",
            }
        )
        for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
            self.install(library)
        self.uninstall("libnccl.so.2")
        # Leases are named by UUID, and tests run side by side.
        self.serial = secrets.randbelow(1 << 31)
        self.set(serial=self.serial)
        self.gpus(1)
        self.node("nvidiactl", 195, 255)
        self.node("nvidia-uvm", UVM_MAJOR, 0)
        self.write("/proc/devices", f"Character devices:\n195 nvidia\n{UVM_MAJOR} nvidia-uvm\n")
        self.write("/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 1 nvidia_uvm, Live 0x0\n")
        self.write("/sys/module/nvidia/version", "580.95.05\n")
        self.write("/proc/driver/nvidia/params", "PreserveVideoMemoryAllocations: 0\n")
        (self.root / "run").mkdir()
        (self.root / "var/lib").mkdir(parents=True)
        self.boot()
        self.link("/proc/self/ns/pid", "pid:[4026531836]")
        self.log("NVRM: loading NVIDIA UNIX Open Kernel Module", age=30 * 86400)

    def boot(self, uptime=40 * 86400):
        self.write("/proc/sys/kernel/random/boot_id", f"{secrets.token_hex(16)}\n")
        self.uptime(uptime)

    def uptime(self, seconds):
        self.write("/proc/uptime", f"{seconds:.2f} 0.00\n")

    def reboot(self):
        self.boot()
        self.write("/dev/kmsg", "6,1,1,-;Linux version\n")

    def install(self, library, source=None):
        """With a source that is no library, loading fails, whatever the real host has."""
        (self.folder / "lib" / library).unlink(missing_ok=True)
        (self.folder / "lib" / library).symlink_to(source or FAKES / library)

    def uninstall(self, library):
        self.install(library, source=__file__)

    def set(self, unit=None, **settings):
        """`fail_cuInit=999` makes that call fail; so do hang_, crash_, delay_ and fail_once_."""
        for name, value in settings.items():
            for kind in ("fail_once", "fail", "hang", "crash", "delay_once", "delay"):
                if name.startswith(f"{kind}_"):
                    name = f"{kind}.{name[len(kind) + 1 :]}"
                    break
            draft = self.folder / "draft"
            draft.write_text(str(value))
            draft.replace(self.folder / "settings" / (name if unit is None else f"{unit}.{name}"))

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def link(self, path, target):
        self.remove(path)
        (self.root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path.lstrip("/")).symlink_to(target)

    def remove(self, path):
        file = self.root / path.lstrip("/")
        shutil.rmtree(file) if file.is_dir() and not file.is_symlink() else file.unlink(
            missing_ok=True
        )

    def program(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def node(self, name, major, minor, open_errno=0, access_errno=0):
        self.write(f"/dev/{name}", f"{major} {minor} {open_errno} {access_errno}")

    def card(self, index, driver="nvidia", kind="0x030200"):
        folder = f"/sys/bus/pci/devices/{self.pci(index)}"
        self.write(f"{folder}/vendor", "0x10de\n")
        self.write(f"{folder}/class", f"{kind}\n")
        self.remove(f"{folder}/driver")
        if driver:
            self.link(f"{folder}/driver", f"../../drivers/{driver}")
        if driver == "nvidia":
            facts = f"GPU UUID: \t {self.uuid(index)}\nDevice Minor: \t {index}\n"
            self.write(f"/proc/driver/nvidia/gpus/{self.pci(index)}/information", facts)
            self.node(f"nvidia{index}", 195, index)

    def gpus(self, count):
        self.set(gpus=count)
        self.remove("/sys/bus/pci/devices")
        self.write("/sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086\n")
        self.write("/sys/bus/pci/devices/0000:00:00.0/class", "0x060000\n")
        for index in range(count):
            self.card(index)

    def mig(self, index, slots):
        self.set(index, mig=1, mig_slots=sum(1 << slot for slot in slots))

    def nccl(self, gpus=2, bad=(), **settings):
        """Install the fake NCCL. A group with all the `bad` GPUs in it has the fault."""
        self.gpus(gpus)
        self.install("libnccl.so.2")
        self.set(nccl_bad=sum(1 << index for index in bad))
        self.set(**{f"nccl_{name}": value for name, value in settings.items()})

    def mps(self):
        script = ROOT / "tests/support/mps_control.py"
        self.program("nvidia-cuda-mps-control", f'exec {sys.executable} -S {script} "$@"')

    def mps_daemons(self):
        """(PID, folder, GPUs) of each that was started."""
        log = self.folder / "daemons"
        lines = (line.split() for line in (log.read_text() if log.exists() else "").splitlines())
        return [(int(pid), Path(folder), gpus.split(",")) for pid, folder, gpus in lines]

    def torch(self, **settings):
        """Put the fake torch on the path. Returns the options that name its interpreter."""
        self.env["PYTHONPATH"] += f":{ROOT}/tests/fakes/site"
        self.set(**{f"torch_{name}": value for name, value in settings.items()})
        return "--python", sys.executable

    def without_driver(self):
        self.set(fail_nvmlInitWithFlags=9, fail_cuInit=100)
        self.write("/proc/modules")
        self.write("/dev/kmsg", "6,1,1,-;Linux version\n")
        self.card(0, driver=None)

    def container(self):
        self.write("/.dockerenv")
        self.link("/proc/self/ns/pid", "pid:[4026532999]")

    def log(self, text, age=60, facility=0):
        # The fake log may begin before this host's boot, so its stamps can be negative.
        stamp = int((time.monotonic() - age) * 1e6)
        with open(self.root / "dev/kmsg", "a") as log:
            log.write(f"{facility * 8 + 4},1,{stamp},-;{text}\n")

    def xid(self, code, detail="pid=1, name=python, detail", index=0, **when):
        self.log(f"NVRM: Xid (PCI:{self.pci(index)[:-2]}): {code}, {detail}", **when)

    def calls(self, name):
        """(PID, unit) for each time that the fakes were called by this name."""
        log = self.folder / "calls"
        lines = (line.split() for line in (log.read_text() if log.exists() else "").splitlines())
        return [(int(pid), int(unit)) for pid, call, unit in lines if call == name]

    def wait_for_call(self, name, count=1):
        return wait_until(lambda: self.calls(name)[count - 1 :])[0]

    def uuid(self, index, slot=None):
        unit = index if slot is None else mig_unit(index, slot)
        kind = "GPU" if slot is None else "MIG"
        return f"{kind}-{self.serial + unit:08x}-aaaa-bbbb-cccc-{unit:012x}"

    @staticmethod
    def pci(index):
        return f"0000:{0x10 + index:02x}:00.0"


def mig_unit(index, slot):
    return 100 * (slot + 1) + index
