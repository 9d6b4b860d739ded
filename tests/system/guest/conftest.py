"""These tests load and unload modules, so they run only in the guest that image.py boots."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.driving import wait_until
from tests.support.machine import Machine

if not os.environ.get("GPUDOCTOR_TEST_GUEST"):
    pytest.exit("tests/system/guest runs only inside its QEMU guest: make test-system")

UNITS = Path("/etc/systemd/system")


def sh(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


class Guest(Machine):
    """Fake NVML and CUDA, over a real kernel, real modules and real device nodes."""

    def __init__(self, folder):
        super().__init__(folder)
        del self.env["LD_PRELOAD"]
        self.env |= {"PATH": "/usr/bin", "GPUDOCTOR_TIMEOUT": "120"}
        self._holders, self._units = [], []
        sh("modprobe nvidia_uvm uvm_perf_prefetch_threshold=75")
        nodes = {
            "0": "195 0",
            "ctl": "195 255",
            "-uvm": f"{self.major} 0",
            "-uvm-tools": f"{self.major} 1",
        }
        sh(";".join(f"mknod -m 666 /dev/nvidia{name} c {number}" for name, number in nodes.items()))

    @property
    def major(self):
        return int(re.search(r"(\d+) nvidia-uvm", Path("/proc/devices").read_text())[1])

    @property
    def modules(self):
        rows = map(str.split, Path("/proc/modules").read_text().splitlines())
        return {row[0]: row[4] for row in rows if row[0].startswith("nvidia")}

    def parameter(self, name):
        return next(Path("/sys/module").glob(f"nvidia*/parameters/{name}"))

    def switch(self, **values):
        for name, value in values.items():
            self.parameter(name).write_text(str(value))

    @property
    def is_fatal(self):
        return self.parameter("fatal").read_text() == "Y\n"

    def spawn(self, *command, **options):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        self._holders.append(process)
        assert process.stdout.readline()
        return process.pid

    def holder(self, kind, name, **options):
        return self.spawn("/etc/holder", kind, name, **options)

    def install_unit(self, name, text):
        (UNITS / name).write_text(f"[Unit]\nDefaultDependencies=no\n[Service]\n{text}\n")
        self._units.append(name)

    def service(self, name, command):
        before = self.use_count
        self.install_unit(name, f"ExecStart={command}\nStandardOutput=null")
        sh(f"systemctl start {name}")
        wait_until(lambda: self.use_count > before, 60)
        return self.main_pid(name)

    @property
    def use_count(self):
        return int(Path("/sys/module/nvidia_uvm/refcnt").read_text())

    def main_pid(self, name):
        return int(sh(f"systemctl show --value -p MainPID {name}"))

    def clean(self):
        if self.modules:
            self.switch(stall_open=0, stall_release=0, stall_unload=0)
        self.end_jobs()
        for process in self._holders:
            process.kill()
            process.communicate()
        if self._units:
            sh(f"systemctl stop {' '.join(self._units)}; rm -rf {UNITS}/systemd-*")
        if "nvidia_uvm" in self.modules:
            wait_until(lambda: self.use_count == 0, 60)
        sh("rm -f /dev/nvidia* /etc/modprobe.d/gpudoctor*")
        sh("modprobe -r nvidia_peermem nvidia_uvm nvidia")


@pytest.fixture
def guest(request):
    os.umask(0)  # the user alice shares the fakes' files
    machine = Guest(Path("/tmp") / re.sub(r"\W", "_", request.node.name))
    os.umask(0o022)
    yield machine
    machine.clean()
