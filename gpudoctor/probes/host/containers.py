"""How Docker, Podman and containerd are set up to hand over a GPU. It only reads files."""

import os
import re
from contextlib import suppress

from gpudoctor.probes.records import CdiFile, ContainerEngine, ContainerSetup, Host
from gpudoctor.system.procfs import read_text
from gpudoctor.system.sysfs import entries
from gpudoctor.workers.server import calling

_PROGRAMS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_LIBRARIES = ("/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib")
# Each engine's program, a file that its daemon makes as it starts, and its configuration.
_ENGINES = {
    "docker": ("dockerd", "/run/docker.pid", ["/etc/docker/daemon.json"]),
    "containerd": (
        "containerd",
        "/run/containerd/containerd.sock",
        ["/etc/containerd/config.toml", "/etc/containerd/conf.d"],
    ),
    "podman": (
        "podman",
        "",
        ["/etc/containers/containers.conf", "/usr/share/containers/oci/hooks.d"],
    ),
}
_RUNTIME = r"""(?:path"?\s*:|BinaryName\s*=|=\s*\[)\s*["']([^"'\s]*nvidia-container-[\w.-]+)["']"""
_MADE_ON_DEMAND = ("/dev/nvidia-uvm", "/dev/nvidia-modeset")


def read(host: Host) -> None:
    calling("reading the containers' set-up")
    # Where both folders describe the GPUs, the second is used.
    cdi = _cdi_files("/var/run/cdi") or _cdi_files("/etc/cdi")
    files = (_compare(path, text) for path, text in cdi.items())
    engines = (_engine(name) for name in _ENGINES)
    host.containers = ContainerSetup(
        stale_cdi=[one for one in files if one.missing or one.renumbered],
        engines=list(filter(None, engines)),
    )


def _cdi_files(folder: str) -> dict[str, str]:
    """Kubernetes' device plugin writes files of other kinds, and keeps those up itself."""
    paths = (f"{folder}/{name}" for name in entries(folder) if name.endswith((".yaml", ".json")))
    texts = {path: _uncommented(path) for path in paths}
    kind = r"""kind["']?\s*:\s*["']?nvidia\.com/gpu(?![\w.-])"""
    return {path: text for path, text in texts.items() if re.search(kind, text)}


def _compare(path: str, text: str) -> CdiFile:
    """Each mount, device node and hook is a flat item of a list, in YAML as in JSON."""
    missing, renumbered = {}, {}
    for item in (one for one in re.split(r"- |\{", text) if "/" in one):
        fields = dict(
            re.findall(r"""\b(hostPath|path|major|minor)["']?\s*:\s*["']?([^\s"',}]+)""", item)
        )
        if not (file := fields.get("hostPath") or fields.get("path", "")).startswith("/"):
            continue
        try:
            device = os.stat(file).st_rdev
        except FileNotFoundError:
            if not file.startswith(_MADE_ON_DEMAND):
                missing[file] = True
        except (OSError, ValueError):
            continue
        else:
            named = fields.get("major", "0"), fields.get("minor", "0")
            if named[0] != "0" and named != (str(os.major(device)), str(os.minor(device))):
                renumbered[file] = True
    return CdiFile(path=path, missing=[*missing], renumbered=[*renumbered])


def _engine(name: str) -> "ContainerEngine | None":
    program, made_at_start, places = _ENGINES[name]
    if not _is_installed(program):
        return None
    within = [f"{place}/{file}" for place in places for file in entries(place)]
    files = [file for file in (*places, *within) if file.endswith((".json", ".toml", ".conf"))]
    named = {one: file for file in files for one in re.findall(_RUNTIME, _uncommented(file))}
    # Docker's --gpus needs only the hook, and no configuration.
    if not (named or (name == "docker" and _is_installed("nvidia-container-runtime-hook"))):
        return None
    return ContainerEngine(
        name=name,
        missing={one: file for one, file in named.items() if not _is_installed(one)},
        is_older_than_driver=_is_older_than_driver(made_at_start),
    )


def _uncommented(path: str) -> str:
    text = (read_text(path) if os.path.isfile(path) else None) or ""
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))


def _is_installed(program: str) -> bool:
    return any(os.path.exists(os.path.join(folder, program)) for folder in _PROGRAMS)


def _is_older_than_driver(file: str) -> bool:
    for folder in _LIBRARIES:
        with suppress(OSError):
            # A package gives its files the time at which they were built, but not the ctime.
            return os.stat(file).st_mtime < os.stat(f"{folder}/libnvidia-ml.so.1").st_ctime
    return False
