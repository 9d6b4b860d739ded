"""What the kernel and kmod say about NVIDIA's modules. It only reads."""

import os
import re
from ctypes import c_int
from dataclasses import dataclass

from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.system.module_names import NVIDIA_MODULE
from gpudoctor.system.procfs import read_text


@dataclass
class ModuleFile:
    """The file that modprobe would load."""

    name: str
    path: str
    version: str = ""
    kernel: str = ""
    signed: bool = False
    parameters: frozenset[str] = frozenset()


def state(name: str) -> str | None:
    """Live, Loading or Unloading; None if the module is out."""
    rows = map(str.split, (read_text("/proc/modules") or "").splitlines())
    return next((row[4] for row in rows if row[:1] == [name]), None)


def describe(name: str) -> str:
    words = {None: "NOT loaded", "Live": "loaded"}.get(state(name), "stuck half way; reboot")
    version = loaded_version(name) if name == "nvidia" else None
    return f"{name} is now {words}" + (f", at version {version}." if version else ".")


def loaded_version(name: str) -> str | None:
    return (read_text(f"/sys/module/{name}/version") or "").strip() or None


def use_count(name: str) -> int | None:
    text = (read_text(f"/sys/module/{name}/refcnt") or "").strip()
    return int(text) if text.lstrip("-").isdecimal() else None


def dependants(name: str) -> list[str]:
    return list_folder(f"/sys/module/{name}/holders")


def users(name: str) -> int | None:
    """The references that are not other modules'."""
    count = use_count(name)
    return None if count is None else max(0, count - len(dependants(name)))


def with_dependants(name: str) -> list[str]:
    """In an order in which they can be unloaded. Empty if it is not loaded."""
    above = [one for dependant in dependants(name) for one in with_dependants(dependant)]
    return list(dict.fromkeys([*above, name])) if state(name) else []


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def load_options(name: str, file: ModuleFile | str, modprobe: str) -> list[str]:
    """The parameters that it has now, less those that the file does not know."""
    parameters = _read_only_parameters(name)
    if isinstance(file, ModuleFile) and file.parameters:
        if name == "nvidia":
            configured = configured_options(file.name, modprobe)
            parameters |= {key: one for key, one in _registry().items() if key not in configured}
        parameters = {key: value for key, value in parameters.items() if key in file.parameters}
    return [
        f'{key}="{value}"' if " " in value else f"{key}={value}"
        for key, value in parameters.items()
    ]


def _read_only_parameters(module: str) -> dict[str, str]:
    """A writable one is run-time state, which a reload is meant to clear."""
    parameters, folder = {}, f"/sys/module/{module}/parameters"
    for name in list_folder(folder):
        value = (read_text(f"{folder}/{name}") or "").strip()
        if value not in ("", "(null)") and not os.stat(f"{folder}/{name}").st_mode & 0o222:
            parameters[name] = value
    return parameters


def _registry() -> dict[str, str]:
    """nvidia keeps its own parameters out of sysfs."""
    rows = re.findall(
        r'^(\w+): "?([^"\n]+)"?$', read_text("/proc/driver/nvidia/params") or "", re.M
    )
    # It prints its numbers as unsigned, and would not load with one that is too large for an int.
    return {
        f"NVreg_{name}": str(c_int(int(value)).value) if value.isdecimal() else value
        for name, value in rows
    }


def why_it_may_not_load(file: ModuleFile | str, version: str | None, whose: str) -> str | None:
    """`version` is the one that it must have, and `whose` leads up to that in a sentence."""
    kernel = os.uname().release
    if (read_text("/proc/sys/kernel/modules_disabled") or "").strip() == "1":
        return "kernel.modules_disabled is set"
    if isinstance(file, str):
        return file
    if version and file.version and file.version != version:
        return f"{file.path} is version {file.version}, but {whose} {version}"
    # Red Hat's weak updates are built for another kernel with the same ABI.
    if file.kernel != kernel and "/weak-updates/" not in file.path:
        return f"{file.path} was built for kernel {file.kernel}, not {kernel}"
    if signatures_enforced() and not file.signed:
        return f"{file.path} is unsigned, and this kernel loads only signed modules"
    return None


def signatures_enforced() -> bool:
    lockdown = read_text("/sys/kernel/security/lockdown") or "[none]"
    forced = (read_text("/sys/module/module/parameters/sig_enforce") or "").startswith("Y")
    return forced or "[none]" not in lockdown


def find_module(name: str) -> ModuleFile | str:
    """The file that `modprobe name` would load, or why there is none."""
    modprobe, modinfo = find_program("modprobe"), find_program("modinfo")
    if not (modprobe and modinfo):
        return "kmod is not installed"
    shown = run_program((modprobe, "--show-depends", name))
    if shown.status != 0 or not shown.out.strip():
        return shown.complaint
    # Soft dependencies may follow the module itself, so look for it by name.
    spelled = re.escape(name).replace("_", "[-_]").replace("nvidia", NVIDIA_MODULE, 1)
    # Debian renames the files, and maps the usual names to them with an install rule.
    rule = rf"^install .*modprobe .*?(?:-i|--ignore-install) ({spelled})(?:\s|$)"
    found = re.search(rule, shown.out, re.M) or re.search(
        rf"^insmod (\S*/{spelled}\.ko\S*)", shown.out, re.M
    )
    if found is None:
        return f"modprobe would do this instead: {shown.out.strip().splitlines()[-1]}"
    info = run_program((modinfo, found[1]))
    if info.status != 0:
        return info.complaint
    facts = dict(re.findall(r"^(\w+): +(.*)$", info.out, re.M))
    path = str(facts.get("filename", found[1]))
    return ModuleFile(
        name=os.path.basename(path).partition(".ko")[0],
        path=path,
        version=facts.get("version", ""),
        kernel=facts.get("vermagic", "").partition(" ")[0],
        signed="sig_id" in facts or "signer" in facts,
        parameters=frozenset(re.findall(r"^parm: +(\w+):", info.out, re.M)),
    )


def configured_options(module: str, modprobe: str) -> dict[str, str]:
    """The options that the module will get at the next boot."""
    config = run_program((modprobe, "--showconfig")).out
    lines = re.findall(rf"^options {re.escape(module.replace('-', '_'))} (.*)", config, re.M)
    return {name: value.strip('"') for name, value in re.findall(r"(\w+)=(\S*)", " ".join(lines))}
