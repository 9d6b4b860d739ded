"""Evidence about the machine around the GPUs."""

from dataclasses import field, replace
from typing import Literal

from gpudoctor.model.install import ContainerSetup, DriverInstall
from gpudoctor.model.node import Counts, HostHardware, PciePath, Rdma
from gpudoctor.model.readings import Reading, got, reading
from gpudoctor.model.record import record
from gpudoctor.text.quote import Quote
from gpudoctor.text.units import duration_text, list_text

UVM_NODE = "/dev/nvidia-uvm"
CONTROL_NODE = "/dev/nvidiactl"


@record
class Module:
    version: str | None = None
    use_count: int | None = None  # None on a kernel that cannot unload modules


@record
class DeviceNode:
    major: int | None  # None if it is not a character device
    minor: int | None
    refusal: str | None = None  # EACCES from its mode, EPERM from a device cgroup

    @property
    def identity(self) -> str:
        return "not a device" if self.major is None else f"device {self.major}:{self.minor}"


@record
class PciGpu:
    address: str
    driver: str | None = None
    slot_width: int | None = None
    path_rate: float | None = None  # bytes a second through the narrowest bridge above it


@record
class DriverGpu:
    """A GPU as the kernel module lists it, which it does even when NVML cannot."""

    address: str
    uuid: str | None = None
    minor: int | None = None
    excluded: bool = False


@record
class SleepSetup:
    preserve: int  # NVreg_PreserveVideoMemoryAllocations
    notifiers: int | None  # NVreg_UseKernelSuspendNotifiers, which older modules lack
    services: list[str]  # NVIDIA's sleep services that are enabled
    open_module: bool = False
    configured: dict[str, int] = field(default_factory=dict)  # those two, as modprobe.d has them
    can_hibernate: bool = True

    @property
    def announced(self) -> bool:
        """Whether anything tells the driver that the machine is going to sleep."""
        return bool(self.notifiers) or {"nvidia-suspend", "nvidia-resume"} <= set(self.services)

    @property
    def safe(self) -> bool:
        preserved = self.preserve == 1 or (self.preserve == 2 and bool(self.notifiers))
        return preserved and self.announced

    @property
    def safe_after_reboot(self) -> bool:
        preserve = self.configured.get("preserve", self.preserve)
        notifiers = self.notifiers if self.notifiers is None else self.configured.get("notifiers")
        return replace(self, preserve=preserve, notifiers=notifiers).safe


def initramfs_advice(setup: SleepSetup, rebuild: str = "") -> str:
    """For a nvidia module that is in the initramfs, and so does not see new options."""
    how = f" with `{rebuild}`" if rebuild else ""
    if not setup.can_hibernate:
        return f"Rebuild it{how}."
    return (
        f"Take the module out, and rebuild it{how}: loaded that early with these options, it "
        "refuses to resume from hibernation, and the session is lost."
    )


@record
class LogLine:
    age: float  # seconds before the check began, not counting sleep; negative if during it
    text: str
    quote: Quote | None = None  # where it stands in a pasted log, whose lines have no age
    repeats: int = 0  # further lines like it in a pasted log, which were not kept


@record
class Holder:
    """A process with an NVIDIA device node open or mapped."""

    pid: int
    name: str
    user: str
    started: int = 0  # clock ticks after boot; with the PID, it identifies the process
    ancestors: list[int] = field(default_factory=list)
    stuck: bool = False  # a thread is in uninterruptible sleep
    opened: list[str] = field(default_factory=list)
    mapped: list[str] = field(default_factory=list)
    # Holders with a CUDA context whose open files it shares. None if the kernel would not say.
    shares_with: list[int] | None = None
    inherited: bool | None = None  # it is a fork of a process that had a context
    unit: str | None = None
    container: str | None = None

    @property
    def label(self) -> str:
        return f"PID {self.pid} ({self.name}, user {self.user})"

    @property
    def whereabouts(self) -> str:
        place = f"container {self.container}" if self.container else self.unit
        return f"{self.label} in {place}" if place else self.label

    @property
    def pins_uvm(self) -> bool:
        return any(node.startswith(UVM_NODE) for node in self.opened + self.mapped)


@record
class HolderScan:
    holders: list[Holder]
    complete: bool  # False if some processes could not be looked into


@record
class Healing:
    """What the unit of `fix --heal-on-resume` did after the last sleep."""

    outcome: str  # fine, healed, blocked, left or failed
    reason: str
    age: float  # seconds
    blockers: list[Holder]
    still_there: list[int]  # the PIDs of those that have not ended since
    services: list[str]  # that it stopped
    not_restarted: list[str]

    @property
    def sentence(self) -> str:
        blockers = list_text((one.label for one in self.blockers), most=4) or "an unseen process"
        restarted = [name for name in self.services if name not in self.not_restarted]
        what = {
            "fine": "found that CUDA worked",
            "healed": "reloaded nvidia_uvm, and CUDA worked again",
            "blocked": f"was blocked by {blockers}, and changed nothing",
            "left": f"changed nothing: {self.reason}",
        }.get(self.outcome, f"failed: {self.reason}")
        text = f"After the sleep {duration_text(self.age)} ago, heal-on-resume {what}."
        text += f" It restarted {list_text(restarted)}." if restarted else ""
        return text + "".join(f" {name} did not start again." for name in self.not_restarted)


@record
class Host:
    kernel: str = ""
    root: bool = False
    container: str | None = None
    slurm_job: bool = False
    node_agent: bool = False  # its container is meant to have every GPU
    wsl: bool = False
    tegra: bool = False
    initial_pid_namespace: bool = False
    address_space_limit: int | None = None
    visible_devices: str | None = None
    pci_ordered: bool = False  # CUDA_DEVICE_ORDER=PCI_BUS_ID
    modules: Reading[dict[str, Module]] = reading("kernel modules")
    module_installed: Reading[bool] = reading("module files")
    install: DriverInstall | None = None
    containers: ContainerSetup | None = None
    majors: Reading[dict[str, int]] = reading("device numbers")
    nodes: Reading[dict[str, DeviceNode]] = reading("device nodes")
    uvm_open: Reading[str] = reading("opening /dev/nvidia-uvm")  # "ok", or the errno's name
    pci: Reading[list[PciGpu]] = reading("PCI inventory")
    nvswitch: bool = False
    # Another vendor's GPUs, which are looked for only where none is NVIDIA's.
    other_gpus: Literal["none", "display", "compute"] = "none"
    driver_gpus: Reading[list[DriverGpu]] = reading("the module's GPU list")
    seconds_asleep: float = 0.0
    suspends: int = 0
    sleep_setup: Reading[SleepSetup] = reading("sleep set-up")
    healing: Healing | None = None
    kernel_log: Reading[list[LogLine]] = reading("kernel log", check="kernel-log")
    holders: Reading[HolderScan] = reading("device holders")
    boot: str = ""
    uptime: float | None = None
    virtual: bool = False
    rdma: Reading[Rdma] = reading("RDMA", check="rdma")
    pcie_paths: Reading[list[PciePath]] = reading("the PCIe path", check="pcie-path")
    hardware: Reading[HostHardware] = reading("the host's hardware", check="host")
    counts: dict[str, Counts] = field(default_factory=dict)  # by port or PCI address
    later_counts: dict[str, Counts] = field(default_factory=dict)  # at the check's end
    unanswered: dict[str, list[str]] = field(default_factory=dict)  # hung reads, by node check

    @property
    def confined(self) -> bool:
        """Whether the machine may have GPUs that are rightly hidden from this process."""
        has_them_all = self.node_agent and not self.hidden_gpus
        return (self.container is not None and not has_them_all) or self.slurm_job

    @property
    def hidden_gpus(self) -> int:
        """How many of the driver's cards have no device node that this container may open."""
        nodes = (got(self.nodes) or {}).items()
        usable = sum(
            path.removeprefix("/dev/nvidia").isdecimal() and not node.refusal
            for path, node in nodes
        )
        cards = sum(card.driver == "nvidia" for card in got(self.pci) or [])
        return max(0, cards - usable) if self.container else 0

    @property
    def owns_the_driver(self) -> bool:
        """Whether the kernel and its modules come from this system's own packages."""
        return not (self.container or self.wsl or self.tegra)

    @property
    def has_slept(self) -> bool:
        return self.seconds_asleep >= 1 or self.suspends > 0

    @property
    def all_holders(self) -> list[Holder]:
        scan = got(self.holders)
        return scan.holders if scan else []

    def module(self, name: str) -> Module | None:
        return (got(self.modules) or {}).get(name)

    def node(self, path: str) -> DeviceNode | None:
        return (got(self.nodes) or {}).get(path)
