"""Where this check runs: container, namespace, limits, and whether the machine has slept."""

import os
import resource
import time

from gpudoctor.probes.records import Host
from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling

_INITIAL_PID_NAMESPACE = "pid:[4026531836]"


def read(host: Host) -> None:
    calling("reading the host")
    kernel = os.uname().release
    wsl = os.path.exists("/dev/dxg") or "microsoft" in kernel.lower()
    try:
        initial = os.readlink("/proc/self/ns/pid") == _INITIAL_PID_NAMESPACE
    except OSError:
        initial = False
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    suspends = (read_text("/sys/power/suspend_stats/success") or "").strip()
    host.kernel = kernel
    host.root = os.geteuid() == 0
    host.container = _container() or (None if initial or wsl else "PID namespace")
    host.slurm_job = "SLURM_JOB_ID" in os.environ and _is_in_the_jobs_cgroup()
    host.wsl = wsl
    host.tegra = os.path.exists("/etc/nv_tegra_release")
    host.initial_pid_namespace = initial
    host.address_space_limit = None if address_space == resource.RLIM_INFINITY else address_space
    host.visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    host.pci_ordered = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    host.seconds_asleep = _seconds_asleep()
    host.suspends = int(suspends) if suspends.isdecimal() else 0


def _is_in_the_jobs_cgroup() -> bool:
    """A prolog has the job's id too. It runs inside its cgroup only under PrologFlags=RunInJob."""
    if "SLURM_SCRIPT_CONTEXT" not in os.environ:
        return True
    from gpudoctor.probes.kernel.devices import read_nodes

    return any(node.refusal == "EPERM" for node in read_nodes().values())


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
