"""Healthy machines that differ from a bare server. Each function makes the fake machine one.

The figures follow public captures: the test data of utkuozdemir/nvidia_gpu_exporter,
influxdata/telegraf and NVIDIA/k8s-test-infra, and for the p5 Hugging Face's Smol Training Playbook.
Those of the laptop, WSL2, the DGX-1, the Orin and the Spark follow users' reports.
"""

from tests.support import install
from tests.support.driving import GIB, MIB
from tests.support.machine import UVM_MAJOR
from tests.support.node import Node

_NOT_SUPPORTED = 3
_NO_ECC = {"ecc": 0, "rows_remapped": -1, "sram_threshold": -1, "repair_pending": -1}


def virtual(machine):
    machine.write("/sys/devices/system/cpu/modalias", "cpu:type:x86:feature:,0000,009F\n")


def well_kept(machine):
    """An old kernel has no module, and the running and the next one have."""
    install.distribution(machine, "ubuntu", "debian")
    install.dkms(machine)
    install.kernel(machine, "4.15.0-1-generic")
    for release in (install.RUNNING, install.NEWER):
        install.kernel(machine, release, install.DKMS_MODULE, headers=True)
    machine.write("/etc/cdi/nvidia.yaml", install.cdi_text(__file__, UVM_MAJOR))


def programs(machine, compute_too=(), **mebibytes):
    """A desktop's processes. NVML lists those in `compute_too` twice, as C+G."""
    pids = {name: machine.job(monitor=True, name=name).pid for name in mebibytes}
    rows = {name: f"{pids[name]} {size * MIB}" for name, size in mebibytes.items()}
    machine.set(graphics=" ".join(rows.values()), compute=" ".join(map(rows.get, compute_too)))
    machine.set(used=sum(mebibytes.values()) * MIB)


def kde_desktop(machine):
    machine.set(name="NVIDIA GeForce RTX 4080 SUPER", capability=89, total=16376 * MIB, **_NO_ECC)
    machine.set(display=1, persistent=0, slot=1, pcie_generation=4, pcie_max_generation=4)
    sizes = {"kwin_wayland": 25, "plasmashell": 120, "Xwayland": 4, "chromium": 183}
    programs(machine, ("kwin_wayland", "chromium"), **sizes)
    machine.set(used=600 * MIB)  # the frame buffers are charged to nobody


def laptop(machine):
    """The screen is on the processor's GPU, and the slot has half the chip's lanes."""
    machine.set(
        name="NVIDIA GeForce RTX 4060 Laptop GPU", capability=89, total=8188 * MIB, **_NO_ECC
    )
    machine.set(persistent=0, slot=1, milliwatt_limit=-1, host_rate=12)
    machine.set(pcie_generation=4, pcie_max_generation=4, pcie_width=8, pcie_idle_width=8)
    machine.write("/sys/bus/pci/devices/max_link_width", "8\n")  # the fake card's parent
    programs(machine, ("nautilus",), Xorg=4, nautilus=13)


def wsl2(machine):
    """No module, no device node, no PCI card, and memory that Windows uses unlisted."""
    machine.set(name="NVIDIA GeForce RTX 3080", capability=86, total=10240 * MIB, **_NO_ECC)
    machine.set(wsl=1, used=1400 * MIB, display=1, minor=-1, hide_processes=1)
    machine.gpus(0)
    machine.set(gpus=1)
    virtual(machine)
    for path in (
        "/dev/nvidia0",
        "/dev/nvidiactl",
        "/dev/nvidia-uvm",
        "/proc/driver",
        "/sys/module",
    ):
        machine.remove(path)
    machine.write("/dev/dxg")
    machine.write("/proc/modules")
    machine.write("/dev/kmsg", "6,1,1,-;Linux version\n")


def cloud_t4(machine):
    well_kept(machine)
    machine.set(name="Tesla T4", capability=75, total=15360 * MIB, slot=1, host_rate=6)
    machine.set(pcie_generation=3, pcie_max_generation=3, pcie_width=8, pcie_idle_width=8)
    machine.set(rows_remapped=-1, pages_pending=0)
    virtual(machine)


def aws_p5(machine):
    """Each GPU has 16 lanes of Gen5 to its switch, which has 8 of Gen4 to the host."""
    node = Node(machine, gpus=8, rails=0)
    for index in range(8):
        for bridge in node.switch(index, 0)[:2]:
            node.pci(bridge, max_link_speed="16.0 GT/s PCIe", max_link_width=8)
    virtual(machine)
    machine.card(9, driver="nvidia-nvswitch", kind="0x068000")
    machine.set(name="NVIDIA H100 80GB HBM3", total=81559 * MIB, host_rate=14)
    machine.set(nvlinks=18, fabric_state=3)


def half_a_dgx1(machine):
    """The links to the other four GPUs are inactive."""
    machine.gpus(4)
    virtual(machine)
    machine.set(name="Tesla V100-SXM2-16GB", capability=70, nvlinks=6, host_rate=11)
    machine.set(pcie_generation=3, pcie_max_generation=3, rows_remapped=-1, pages_pending=0)
    for index, inactive in enumerate((2, 2, 1, 1)):
        machine.set(index, nvlinks_inactive=inactive)


def _with_the_hosts_memory(machine, gibibytes):
    machine.set(integrated=1, total=-1, bus_width=-1, pcie_generation=-1, **_NO_ECC)
    total, available = gibibytes * GIB >> 10, (gibibytes - 5) * GIB >> 10
    machine.write("/proc/meminfo", f"MemTotal: {total} kB\nMemAvailable: {available} kB\n")


def jetson_orin(machine):
    """NVML gives a UUID without its prefix, and no address, memory or processes."""
    _with_the_hosts_memory(machine, 61)
    machine.set(name="Orin (nvgpu)", capability=87, bare_uuid=1, driver="540.4.0", cuda=12060)
    machine.gpus(0)
    machine.set(gpus=1, fail_nvmlDeviceGetPciInfo_v3=_NOT_SUPPORTED, persistent=-1, display=-1)
    for kind in ("Compute", "Graphics", "MPSCompute"):
        machine.set(**{f"fail_nvmlDeviceGet{kind}RunningProcesses_v3": _NOT_SUPPORTED})
    machine.write("/etc/nv_tegra_release", "# R36 (release), REVISION: 4.3\n")
    machine.write("/sys/module/nvidia/version", "540.4.0\n")


def dgx_spark(machine):
    _with_the_hosts_memory(machine, 119)
    machine.set(name="NVIDIA GB10", capability=121, addressing_mode=2, host_rate=59)
    machine.set(pcie_generation=1, pcie_max_generation=1, pcie_width=1, pcie_idle_width=1)
    programs(machine, **{"Xorg": 18, "gnome-shell": 6})


def hgx_b200(machine):
    """Its switches are not on the PCI bus, and persistence mode is off."""
    machine.gpus(8)
    machine.set(name="NVIDIA B200", capability=100, total=183359 * MIB, persistent=0)
    all_is_well = 2 | 2 << 2 | 2 << 4 | 2 << 6 | 1 << 8 | 1 << 12 | 1 << 14
    machine.set(nvlinks=18, fabric_state=3, fabric_health=all_is_well)


def mig_a100(machine):
    machine.set(0, name="NVIDIA A100-SXM4-40GB", capability=80, total=40960 * MIB, slot=7)
    machine.set(pcie_generation=4, pcie_max_generation=4, host_rate=24, utilisation=-1)
    machine.set(nvlinks=12, nvlinks_inactive=12)
    machine.mig(0, slots=range(3))


GALLERY = (
    *(kde_desktop, laptop, wsl2, cloud_t4, aws_p5, half_a_dgx1),
    *(jetson_orin, dgx_spark, hgx_b200, mig_a100),
)
