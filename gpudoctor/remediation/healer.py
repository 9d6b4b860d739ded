"""Written by `gpudoctor fix --heal-on-resume`. `gpudoctor fix --undo` takes it away.

After a sleep it tests CUDA, and reloads nvidia_uvm if that is what fails. Root runs a copy of this
file with the system's Python, from 3.8 on. So it imports nothing of gpudoctor's.
"""

from __future__ import annotations

import ctypes
import fcntl
import glob
import json
import os
import pwd
import re
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

SETTINGS: dict[str, Any] = {}  # filled in when it is installed
UNIT = "gpudoctor-heal.service"
RECORD = "/run/gpudoctor-heal.json"
_UVM = "/sys/module/nvidia_uvm"
_NODES = ("/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_PATIENCE = 120  # seconds: every call waits while the driver puts the video memory back
_BAD_STATE = (999, 719)
_NO_ROOM = (2, 46)  # a bad state gives these too, but so does a job


class Stop(Exception):
    """Its arguments are the outcome, and the reason."""


def read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return ""


def run(*argv: str) -> tuple[int | None, str]:
    """Its status, or None if it hangs. A pipe would stay open if it hung in the kernel."""
    with tempfile.TemporaryFile("w+", errors="replace") as out:
        child = subprocess.Popen(argv, stdout=out, stderr=out)
        try:
            child.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            child.kill()
            return None, f"no answer in {_PATIENCE} s"
        out.seek(0)
        return child.returncode, out.read().strip()


def must(tool: str, *arguments: str) -> str:
    status, said = run(SETTINGS[tool], *arguments)
    if status != 0:
        raise Stop("failed", f"{tool} {arguments[0]} failed: {said}")
    return said


def use_cuda() -> None:
    """Runs in a child, which prints the first call that fails."""
    cuda, handle, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    count, size = ctypes.c_int(), ctypes.c_size_t(1 << 20)

    def call(name: str, *arguments: object) -> None:
        if code := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} gave CUDA error {code}")

    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    for device in range(count.value):
        call("cuDevicePrimaryCtxRetain", ctypes.byref(handle), device)
        call("cuCtxSetCurrent", handle)
        call("cuMemAlloc_v2", ctypes.byref(address), size)
        call("cuMemsetD8_v2", address, 1, size)
        call("cuCtxSynchronize")


def cuda_failure() -> str | None:
    status, said = run(sys.executable, "-I", "-S", __file__, "test")
    if status is None:
        raise Stop("left", f"the driver gave {said}")
    return (said.splitlines() or [f"the test ended with {status}"])[-1] if status else None


def holders() -> list[str]:
    """The /proc folder of each process that has the device open or mapped."""
    found = []
    for folder in glob.glob("/proc/[0-9]*"):
        targets = [read(f"{folder}/maps")]
        for link in glob.glob(f"{folder}/fd/*") or glob.glob(f"{folder}/task/*/fd/*"):
            with suppress(OSError):
                targets.append(os.readlink(link))
        if any(_NODES[0] in target for target in targets):
            found.append(folder)
    return found


def service_of(folder: str) -> str | None:
    """The holder's service, if it may be stopped. It goes by path, as a user's may share a name."""
    groups = [line.split(":", 2)[-1] + "/" for line in read(f"{folder}/cgroup").splitlines()]
    for name in SETTINGS["services"]:
        group = must("systemctl", "show", "--value", "--property=ControlGroup", "--", name)
        if group and any(one.startswith(f"{group}/") for one in groups):
            return str(name)
    return None


def describe(folder: str) -> dict[str, object]:
    uid = int((re.findall(r"^Uid:\s+(\d+)", read(f"{folder}/status"), re.M) or ["0"])[0])
    user = str(uid)
    with suppress(KeyError):
        user = pwd.getpwuid(uid).pw_name
    started = read(f"{folder}/stat").rpartition(") ")[2].split()[19:20] or ["0"]
    name = read(f"{folder}/comm")
    return {"pid": int(folder[6:]), "name": name, "user": user, "started": int(started[0])}


def make_sure_it_can_load() -> None:
    """The driver may have been upgraded since this was installed."""
    status, on_disk = run(SETTINGS["modinfo"], "-F", "version", SETTINGS["module"])
    if status != 0 or on_disk != read("/sys/module/nvidia/version"):
        raise Stop("left", f"the nvidia_uvm on disk is not the loaded driver's ({on_disk})")
    enforced = read("/sys/module/module/parameters/sig_enforce") == "Y"
    locked = "[none]" not in (read("/sys/kernel/security/lockdown") or "[none]")
    if (enforced or locked) and not must("modinfo", "-F", "sig_id", SETTINGS["module"]):
        raise Stop("left", "the nvidia_uvm on disk is unsigned")


def reload_module() -> None:
    options = [
        f'{os.path.basename(path)}="{read(path)}"'
        for path in sorted(glob.glob(f"{_UVM}/parameters/*"))
        if read(path) not in ("", "(null)") and not os.stat(path).st_mode & 0o222
    ]
    nodes = {path: os.stat(path) for path in _NODES if os.path.exists(path)}
    must("rmmod", "nvidia_uvm")
    status, said = run(SETTINGS["modprobe"], "nvidia_uvm", *options)
    if status != 0:
        raise Stop("failed", f"nvidia_uvm was unloaded, and did not load again: {said}")
    (major,) = re.findall(r"(\d+) nvidia-uvm$", read("/proc/devices"), re.M)
    for path, old in nodes.items():
        number = os.makedev(int(major), _NODES.index(path))
        if not os.path.exists(path) or os.stat(path).st_rdev != number:
            os.mknod(f"{path}.new", stat.S_IFCHR, number)  # udev may be making it too
            os.chown(f"{path}.new", old.st_uid, old.st_gid)
            os.chmod(f"{path}.new", stat.S_IMODE(old.st_mode))
            os.replace(f"{path}.new", path)


def services_in_the_way(failure: str, record: dict[str, Any]) -> list[str]:
    """Stops the healing, unless a reload would help and would end no job."""
    code = int((re.findall(r"CUDA error (\d+)", failure) or ["0"])[0])
    held = {folder: service_of(folder) for folder in holders()}
    if code not in _BAD_STATE and (held or code not in _NO_ROOM):
        raise Stop("left", f"{failure}, which a reload does not cure")
    record["blockers"] = [describe(folder) for folder, service in held.items() if not service]
    if record["blockers"] or (not held and read(f"{_UVM}/refcnt") != "0"):
        raise Stop("blocked", failure)
    return sorted(set(filter(None, held.values())))


def heal(record: dict[str, Any]) -> None:
    # Without the module there is no bad state, and the test would only load it.
    failure = cuda_failure() if os.path.isdir(_UVM) else None
    if failure:
        time.sleep(2)  # the driver may not have finished resuming
        failure = cuda_failure()
    try:
        os.stat(SETTINGS["home"])
    except FileNotFoundError:
        removal = f"systemctl disable {UNIT}; rm /etc/systemd/system/{UNIT} {__file__}"
        why = f"gpudoctor is no longer in {SETTINGS['home']}. To remove this unit: {removal}"
        raise Stop("left", why) from None
    except OSError:
        pass  # root may not look into every home
    if not failure:
        raise Stop("fine", "")
    try:
        fcntl.flock(os.open("/sys/module", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Stop("left", "`gpudoctor fix` was running") from None
    services = services_in_the_way(failure, record)
    make_sure_it_can_load()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # nothing may come between unload and load
    try:
        for service in services:
            record["services"].append(service)
            must("systemctl", "stop", "--", service)
        reload_module()
        if still := cuda_failure():
            raise Stop("failed", f"after the reload, {still}")
    except Stop as stop:
        raise Stop("failed", stop.args[1]) from None
    finally:
        for service in record["services"]:
            if run(SETTINGS["systemctl"], "start", "--", service)[0] != 0:
                record["not_restarted"].append(service)
    raise Stop("healed", failure)


def main() -> None:
    record: dict[str, Any] = {"blockers": [], "services": [], "not_restarted": []}
    try:
        heal(record)
    except Stop as stop:
        record["outcome"], record["reason"] = stop.args
    except (OSError, ValueError) as error:
        record["outcome"], record["reason"] = "failed", str(error)
    print(json.dumps(record))  # for the journal, with a process's name kept as text
    with open(f"{RECORD}.new", "w") as file:
        json.dump({**record, "at": time.clock_gettime(time.CLOCK_BOOTTIME)}, file)
    os.replace(f"{RECORD}.new", RECORD)


if __name__ == "__main__":
    if sys.argv[1:] == ["test"]:
        use_cuda()
    else:
        main()
