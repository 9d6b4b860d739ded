"""Whether the driver is set up to survive a sleep."""

from __future__ import annotations

import glob
import os
import re

from gpudoctor.probes.records import Host, SleepSetup, Unavailable
from gpudoctor.system.procfs import read_text
from gpudoctor.workers.server import calling, calling_driver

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


def read(host: Host) -> None:
    calling_driver("read /proc/driver/nvidia/params")
    lines = (read_text("/proc/driver/nvidia/params") or "").splitlines()
    pairs = (line.partition(": ") for line in lines)
    numbers = {name: int(value) for name, _, value in pairs if value.isdecimal()}
    if "PreserveVideoMemoryAllocations" not in numbers:
        host.sleep_setup = Unavailable(
            unavailable="unsupported", detail="the module shows no sleep options"
        )
        return
    calling_driver("read /proc/driver/nvidia/version")
    open_module = "Open Kernel Module" in (read_text("/proc/driver/nvidia/version") or "")
    calling("reading the sleep services")
    host.sleep_setup = SleepSetup(
        preserve=numbers["PreserveVideoMemoryAllocations"],
        notifiers=numbers.get("UseKernelSuspendNotifiers"),
        services=[name for name in _SLEEP_SERVICES if _is_enabled(name)],
        open_module=open_module,
        configured=_configured_options(),
        can_hibernate=_can_hibernate(),
    )


def _can_hibernate() -> bool:
    is_masked = os.path.realpath("/etc/systemd/system/hibernate.target") == os.devnull
    return "disk" in (read_text("/sys/power/state") or "disk") and not is_masked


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
