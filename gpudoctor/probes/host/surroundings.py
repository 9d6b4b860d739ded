"""Where this check runs: container, namespace, limits, and whether the machine has slept."""

import glob
import os
import re
import resource
import time

from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling, put, unavailable

_INITIAL_PID_NAMESPACE = "pid:[4026531836]"
_SLEEP_SERVICES = (
    "nvidia-suspend",
    "nvidia-resume",
    "nvidia-hibernate",
    "nvidia-suspend-then-hibernate",
)
_SLEEP_OPTIONS = {
    "preserve": "PreserveVideoMemoryAllocations",
    "notifiers": "UseKernelSuspendNotifiers",
}


def read_surroundings() -> None:
    calling("reading the host")
    kernel = os.uname().release
    wsl = os.path.exists("/dev/dxg") or "microsoft" in kernel.lower()
    try:
        initial = os.readlink("/proc/self/ns/pid") == _INITIAL_PID_NAMESPACE
    except OSError:
        initial = False
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    suspends = (read_text("/sys/power/suspend_stats/success") or "").strip()
    put(
        kernel=kernel,
        root=os.geteuid() == 0,
        container=_container() or (None if initial or wsl else "PID namespace"),
        # A prolog has the job's id too, but runs outside its cgroup.
        slurm_job="SLURM_JOB_ID" in os.environ and "SLURM_SCRIPT_CONTEXT" not in os.environ,
        wsl=wsl,
        tegra=os.path.exists("/etc/nv_tegra_release"),
        initial_pid_namespace=initial,
        address_space_limit=None if address_space == resource.RLIM_INFINITY else address_space,
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        pci_ordered=os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID",
        seconds_asleep=_seconds_asleep(),
        suspends=int(suspends) if suspends.isdecimal() else 0,
    )


def read_sleep_setup() -> None:
    calling("read /proc/driver/nvidia/params")
    lines = (read_text("/proc/driver/nvidia/params") or "").splitlines()
    pairs = (line.partition(": ") for line in lines)
    numbers = {name: int(value) for name, _, value in pairs if value.isdecimal()}
    if "PreserveVideoMemoryAllocations" not in numbers:
        put(sleep_setup=unavailable("unsupported", "the module shows no sleep options"))
        return
    calling("read /proc/driver/nvidia/version")
    open_module = "Open Kernel Module" in (read_text("/proc/driver/nvidia/version") or "")
    calling("reading the sleep services")
    put(
        sleep_setup={
            "preserve": numbers["PreserveVideoMemoryAllocations"],
            "notifiers": numbers.get("UseKernelSuspendNotifiers"),
            "services": [name for name in _SLEEP_SERVICES if _is_enabled(name)],
            "open_module": open_module,
            "configured": _configured_options(),
            "can_hibernate": "disk" in (read_text("/sys/power/state") or "disk"),
        }
    )


def _configured_options() -> dict[str, int]:
    """As modprobe reads them: by name, and a file in /etc hides its namesake elsewhere."""
    folders = ("/lib", "/usr/lib", "/run", "/etc")
    paths = (path for folder in folders for path in glob.glob(f"{folder}/modprobe.d/*.conf"))
    files = {os.path.basename(path): path for path in paths}
    text = "\n".join(read_text(files[name]) or "" for name in sorted(files)).replace("\\\n", "")
    options = " ".join(re.findall(r"^\s*options\s+nvidia\S*\s(.*)", text, re.M))
    values = dict(re.findall(r"NVreg_(\w+)=\"?(\d)\b", options))
    return {key: int(values[name]) for key, name in _SLEEP_OPTIONS.items() if name in values}


def _is_enabled(service: str) -> bool:
    links = (
        f"{units}/systemd/system/systemd-*.service.{link}/{service}.service"
        for units in ("/etc", "/usr/lib")
        for link in ("wants", "requires")
    )
    # Without systemd, an elogind hook does the work of them all.
    hooks = (f"{lib}/elogind/system-sleep/nvidia*" for lib in ("/usr/lib*", "/lib*", "/etc"))
    return any(glob.glob(pattern) for pattern in (*links, *hooks))


def _container() -> str | None:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "Kubernetes"
    markers = {
        "/.dockerenv": "Docker",
        "/run/.containerenv": "Podman",
        "/.singularity.d": "Apptainer",
        "/run/systemd/container": "system container",
    }
    return next((name for path, name in markers.items() if os.path.exists(path)), None)


def _seconds_asleep() -> float:
    gap = time.clock_gettime(time.CLOCK_BOOTTIME) - time.clock_gettime(time.CLOCK_MONOTONIC)
    # A time namespace shifts the two clocks separately.
    for line in (read_text("/proc/self/timens_offsets") or "").splitlines():
        clock, seconds, nanoseconds = line.split()
        offset = int(seconds) + int(nanoseconds) / 1e9
        gap += offset if clock == "monotonic" else -offset
    return round(max(0.0, gap), 1)
